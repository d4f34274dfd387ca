-- limitgate's store operations, for a batch of requests. This mirrors algorithms.py and
-- operations.py, whose comments explain the arithmetic; script.py gives the formats.
--
-- Numbers here are doubles, exact up to 2^53. Times and counts fit, and their products may not:
-- those go through `muldiv`. No number is ever turned into text, which would keep 14 digits.

local call, pack, read, keys = redis.call, struct.pack, struct.unpack, KEYS
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max
local NEVER, MAX_COUNT, CONCURRENCY_RETRY_US = 2 ^ 53, 1e15, 1e6
local FIXED, SLIDING, BUCKET = 0, 1, 2
local DECIDE, PEEK, SETTLE, RESET = 0, 1, 2, 3
local CHARGE, ENTRY, VERDICT = '<BBddddBBdddd', '<dddddd', '<i8i8i8i8i8i8i8i8'

local input = ARGV[1]
local now, at = read('<i8', input)
local is_late = false
if now <= 0 then
  local time, not_after = call('TIME'), -now
  now = time[1] * 1e6 + time[2]
  is_late = not_after > 0 and now > not_after
end

-- The rule of the charge in hand. A table for each would cost as much as its arithmetic.
local algorithm, shadow, limit, size, window, ban, operation, is_last, amount =
  read(CHARGE, input, at)
local stored = call('GET', keys[1])

-- `decide_one`'s open window, for a lone decision. Defining the functions below takes longer.
if stored and #keys == 1 and algorithm == FIXED and operation == DECIDE and ban == 0 then
  local stamp, count, _, drain, expires = read(ENTRY, stored)
  local is_open = stamp <= now and now < expires and stamp + window == expires
  if is_open and drain == limit and count + amount <= limit and not is_late then
    call('SETRANGE', keys[1], '8', pack('<d', count + amount))
    return pack(VERDICT, 0, size - count - amount, expires, now, stamp, count + amount, 0, limit)
  end
end

-- The quotient and remainder of a * b / c.
local function muldiv(a, b, c)
  local product = a * b
  if product < NEVER / 2 then
    return floor(product / c), product % c
  end
  local quotient, rest, whole, part = 0, 0, floor(a / c), a % c
  while b > 0 do
    if b % 2 == 1 then
      quotient, rest = quotient + whole, rest + part
      if rest >= c then quotient, rest = quotient + 1, rest - c end
    end
    whole, part, b = whole * 2, part * 2, floor(b / 2)
    if part >= c then whole, part = whole + 1, part - c end
  end
  return quotient, rest
end

-- (a * b - less) / c, rounded up.
local function muldiv_up(a, b, c, less)
  local quotient, rest = muldiv(a, b, c)
  return quotient + ceil((rest - less) / c)
end

-- Gives wait, remaining, reset, and the state.
local function step(cost, stamp, count, extra, drain)
  if drain < limit then drain = limit end

  if algorithm == FIXED then
    if now < stamp or now >= stamp + window then
      local passed = max(0, floor((now - stamp) / window))
      count = max(0, count - passed * drain)
      stamp = count > 0 and passed > 0 and stamp + passed * window or now
    end
    local room = size - count - cost
    if room >= 0 then
      return 0, room, stamp + ceil((count + cost) / limit) * window, stamp, count + cost, 0, limit
    end
    local wait = cost > size and NEVER or stamp - now + ceil(-room / drain) * window
    return wait, max(0, room + cost), stamp + ceil(count / drain) * window, stamp, count, 0, drain
  end

  if algorithm == BUCKET then
    if extra >= window then extra = 0 end
    if now > stamp then
      local tokens, refill = muldiv(now - stamp, drain, window)
      count, extra = count - tokens - floor((extra + refill) / window), (extra + refill) % window
      if count <= 0 then count, extra = 0, 0 end
    end
    local room = size - count - cost
    if room >= 0 then
      return 0, room, now + muldiv_up(count + cost, window, limit, extra), now, count + cost, extra, limit
    end
    local wait = cost > size and NEVER or muldiv_up(-room, window, drain, extra)
    return wait, max(0, room + cost), now + muldiv_up(count, window, drain, extra), now, count, extra, drain
  end

  local left, passed = window - now % window, floor(now / window) - floor(stamp / window)
  if algorithm == SLIDING then
    if passed > 0 then
      count = max(0, count - (passed - 1) * drain)
      extra = min(count, drain)
      count = count - extra
    end
    local total = count + cost
    local room, excess, wait = size - total - muldiv_up(extra, left, window, 0), total - size, NEVER
    if room >= 0 then
      local reset = total + extra > 0 and now + left + ceil(total / limit) * window or now
      return 0, room, reset, now, total, extra, limit
    elseif excess <= 0 then
      wait = left - muldiv(-excess, window, extra)
    elseif cost <= size then
      local whole = floor((excess - 1) / drain)
      local fading = min(count - whole * drain, drain)
      wait = left + whole * window + muldiv_up(excess - whole * drain, window, fading, 0)
    end
    local reset = count + extra > 0 and now + left + ceil(count / drain) * window or now
    return wait, max(0, room + cost), reset, now, count, extra, drain
  end

  if passed > 0 then extra, count = passed == 1 and count or 0, 0 end
  local room, wait = size - count - extra, NEVER
  if cost <= room then
    wait, room, count = 0, room - cost, count + cost
  elseif cost <= size then
    wait = min(count + cost <= size and left or left + window, CONCURRENCY_RETRY_US)
  end
  local reset = count > 0 and now + left + window or extra > 0 and now + left or now
  return wait, max(0, room), reset, now, count, extra, limit
end

-- An entry is stamp, count, extra, drain, expires, the end of its ban, how long its key lives,
-- and whether it has changed.

local function peek(cost, entry)
  local wait, ban_end = step(cost, unpack(entry, 1, 4)), entry[6]
  local _, remaining, reset, stamp, count, extra, drain = step(0, unpack(entry, 1, 4))
  if ban > 0 and ban_end > now then
    ban_end = min(ban_end, max(now + ban, reset))
    wait, remaining, reset = max(wait, ban_end - now), 0, max(reset, ban_end)
  end
  return wait, remaining, reset, stamp, count, extra, drain, ban_end
end

local function settle(change, entry, charged_stamp, charged_count, charged_extra)
  local amount, _, before, _, stamp, count, extra, drain = -change, step(0, unpack(entry, 1, 4))
  local passed = floor(now / window) - floor(charged_stamp / window)
  if change >= 0 then
    count = min(count + change, MAX_COUNT)
  elseif algorithm == BUCKET then
    -- Each quantity is a whole number of tokens, less a fraction in units of 1 / window.
    local tokens, refill = muldiv(max(0, now - charged_stamp), drain, window)
    local unpaid = charged_count - tokens - floor((charged_extra + refill) / window)
    local fraction = (charged_extra + refill) % window
    if unpaid > amount or unpaid <= 0 then unpaid, fraction = max(0, min(unpaid, amount)), 0 end
    count, extra = count - unpaid - floor((extra - fraction) / window), (extra - fraction) % window
    if count <= 0 then count, extra = 0, 0 end
  elseif algorithm == FIXED then
    if stamp == charged_stamp then count = max(0, count - amount) end
  elseif passed <= 0 then
    count = max(0, count - amount)
  elseif passed == 1 then
    extra = max(0, extra - amount)
  end
  local _, remaining, reset, stamp, count, extra, drain = step(0, stamp, count, extra, drain)
  if remaining > before and ban > 0 then entry[6] = 0 end
  return 0, remaining, reset, stamp, count, extra, drain
end

local function keep(entry, reset, stamp, count, extra, drain)
  entry[1], entry[2], entry[3], entry[4] = stamp, count, extra, drain
  entry[5], entry[8] = reset > now and reset or 0, true
end

-- Each entry is read once and written once, however many requests of the batch touch it.
local entries, output, undecided, admitted = {}, {}, nil, true
for index = 1, #keys do
  local key = keys[index]
  local entry = entries[key]
  if not entry then
    if index > 1 then stored = call('GET', key) end
    local stamp, count, extra, drain, expires, ban_end = 0, 0, 0, 0, 0, 0
    if stored then stamp, count, extra, drain, expires, ban_end = read(ENTRY, stored) end
    entry = { stamp, count, extra, drain, expires, ban_end, expires > ban_end and expires or ban_end, false }
    entries[key] = entry
  end
  if entry[5] <= now then entry[1], entry[2], entry[3], entry[4] = now, 0, 0, 0 end

  local wait, remaining, reset, stamp, count, extra, drain
  algorithm, shadow, limit, size, window, ban, operation, is_last, amount, stamp, count, extra, at =
    read(CHARGE, input, at)
  if is_late and operation == DECIDE then operation = PEEK end
  if operation == DECIDE then
    wait, remaining, reset, stamp, count, extra, drain =
      step(amount, entry[1], entry[2], entry[3], entry[4])
    if ban > 0 and (wait > 0 or entry[6] > now) then
      if entry[6] <= now then entry[6] = min(now + max(ban, wait < NEVER and wait or 0), NEVER) end
      wait, remaining, reset, stamp, count, extra, drain, entry[6] = peek(amount, entry)
    end
    if wait > 0 and shadow == 0 then admitted = false end
  elseif operation == SETTLE then
    wait, remaining, reset, stamp, count, extra, drain = settle(amount, entry, stamp, count, extra)
  else
    if operation == RESET then entry[1], entry[2], entry[3], entry[4], entry[6] = now, 0, 0, 0, 0 end
    wait, remaining, reset, stamp, count, extra, drain = peek(amount, entry)
  end
  if wait > NEVER then wait = NEVER end
  if reset > NEVER then reset = NEVER end
  output[index] = pack(VERDICT, wait, remaining, reset, now, stamp, count, extra, drain)

  -- A refusal is always kept, and an admission once the whole request is admitted.
  if operation ~= PEEK then
    if wait > 0 or (is_last == 1 and admitted) then
      keep(entry, reset, stamp, count, extra, drain)
    elseif admitted then
      undecided = { entry, reset, stamp, count, extra, drain, undecided }
    end
  end
  if is_last == 1 then
    while undecided and admitted do
      keep(unpack(undecided, 1, 6))
      undecided = undecided[7]
    end
    undecided, admitted = nil, true
  end
end

-- An entry that is spent is left to expire. To delete it while its slot moves to another shard
-- would send the next command there.
for key, entry in next, entries do
  if entry[8] then
    local value, lives_until = pack(ENTRY, unpack(entry, 1, 6)), max(entry[5], entry[6], now)
    if lives_until == entry[7] then
      call('SETRANGE', key, '0', value) -- This keeps the expiry, and takes half the time.
    else
      call('SET', key, value, 'PX', ceil((lives_until - now) / 1000) + 1000)
    end
  end
end
if is_late then output[#output + 1] = '!' end
return table.concat(output)
