-- For wrk: browser-sized requests whose path and headers differ every time.
local requests, turn = {}, 0

function init()
  for number = 1, 20000 do
    requests[number] = wrk.format("GET", wrk.path .. "/items/" .. number .. "?page=2", {
      ["User-Agent"] = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0",
      ["Accept"] = "text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
      ["Accept-Encoding"] = "gzip, deflate, br, zstd",
      ["Accept-Language"] = "en-US,en;q=0.9",
      ["Connection"] = "keep-alive",
      ["Cookie"] = "session=" .. string.rep("a", 120) .. "; theme=dark",
      ["Referer"] = "https://example.test/items/" .. number,
      ["Sec-Fetch-Dest"] = "document",
      ["Sec-Fetch-Mode"] = "navigate",
      ["Sec-Fetch-Site"] = "same-origin",
    })
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
