-- limitgate's store operations, for a batch of requests. This mirrors algorithms.py and
-- operations.py, whose comments explain the arithmetic; script.py gives the formats.
--
-- Numbers here are doubles, exact up to 2^53. Times and counts fit, and their products may not:
-- those go through `muldiv`. No number is ever turned into text, which would keep 14 digits.
--
-- Each call makes its functions anew, and allocates a cell for each outer variable that they use.
-- So it makes only those that its batch has a use for, and the usual ones work on their arguments.

local try, pack, read, keys = redis.pcall, struct.pack, struct.unpack, KEYS
local NEVER, MAX_COUNT, CONCURRENCY_RETRY_US = 2 ^ 53, 1e15, 1e6
local FIXED, SLIDING, BUCKET, CONCURRENCY, LEAKY, CALENDAR = 1, 2, 3, 4, 5, 6
local DECIDE, PEEK, SETTLE, RESET, PAY, BAN, UNBAN = 0, 1, 2, 3, 4, 5, 6
local START, CHARGE, PERIODS = '<ddBBBBBBBx', '<BBBBdddddd', '<dddd'
local CORRECTION, PAYMENT = '<dddd', '<dddddddd'
local LATE, VERDICT = '<i8', '<i8i8i8i8i8i8i8i8i8i8'
-- A stored value is a counter's stamp, count, extra and drain, and from `TIMES_AT` on, when it
-- expires and when its ban ends. After a reset two more times follow, which older scripts ignore:
-- when that was, and when the counter would have expired. Until then no earlier charge is refunded.
-- The end of an imposed ban is stored with a half added, which older scripts carry along.
-- From `SIDES_AT` on come the side counters, each with its expiry and its window.
-- A payment's receipt has the same shape: its version, cost, more and less, and when it expires.
local ENTRY, TIMES_AT, ENTRY_BYTES, LAST_RESET = '<dddddd', 33, 48, '<dd'
local BAN_AT, SIDES_AT = 41, 65

local input = ARGV[1]
local now, deadline, has_changes, has_fixed, has_sliding, has_bucket, has_slots, has_leaky,
  has_calendar, at = read(START, input)
if now == 0 then
  local time = try('TIME')
  -- Redis's own message for a missing permission may not name the command.
  if time.err then return redis.error_reply(time.err .. ' (in TIME)') end
  now = time[1] * 1e6 + time[2]
end
if deadline > 0 and now > deadline then return pack(LATE, now) end

-- The rule and the counter in hand. A table for each would cost more than their arithmetic.
local algorithm, limit, size, window, ban, max_wait, period_start
local stamp, count, extra, drain, ban_end, is_imposed
local muldiv, muldiv_up, fixed_window, calendar_window, sliding_window, bucket, concurrency
local join_ban, settle, pay

if has_sliding + has_bucket + has_leaky > 0 then
  -- The quotient and remainder of a * b / c.
  function muldiv(a, b, c)
    local product = a * b
    if product < NEVER / 2 then
      return math.floor(product / c), product % c
    end
    local quotient, rest, whole, part = 0, 0, math.floor(a / c), a % c
    while b > 0 do
      if b % 2 == 1 then
        quotient, rest = quotient + whole, rest + part
        if rest >= c then quotient, rest = quotient + 1, rest - c end
      end
      whole, part, b = whole * 2, part * 2, math.floor(b / 2)
      if part >= c then whole, part = whole + 1, part - c end
    end
    return quotient, rest
  end

  -- (a * b - less) / c, rounded up.
  function muldiv_up(a, b, c, less)
    local quotient, rest = muldiv(a, b, c)
    return quotient + math.ceil((rest - less) / c)
  end
end

-- Each algorithm's step brings a counter up to the present, and adds `cost` if that fits. It gives
-- the wait, what remains, when all is back, and the new counter. Only a refusal's wait is above 0:
-- that of a cost which is admitted to wait for its turn is negated. What remains may be below 0.

if has_fixed > 0 then
  function fixed_window(cost, now, limit, size, window, stamp, count, extra, drain)
    if now < stamp or now >= stamp + window then
      local passed = math.max(0, math.floor((now - stamp) / window))
      count = math.max(0, count - passed * drain)
      stamp = count > 0 and passed > 0 and stamp + passed * window or now
    end
    local room, wait = size - count, NEVER
    if cost <= room then
      wait, room, count, drain = 0, room - cost, count + cost, limit
    elseif cost <= size then
      wait = stamp - now + math.ceil((cost - room) / drain) * window
    end
    return wait, room, stamp + math.ceil(count / drain) * window, stamp, count, extra, drain
  end
end

if has_calendar > 0 then
  local HOUR_US, ZONE_GAP_US = 3600e6, 27 * 3600e6
  function calendar_window(cost, now, limit, size, window, stamp, count, extra)
    if stamp < period_start then
      local gap = math.min(math.floor(window / 2), ZONE_GAP_US)
      if window <= HOUR_US or stamp <= period_start - gap then count = 0 end
    end
    local room, wait, period_end = size - count, NEVER, period_start + window
    if cost <= room then
      wait, room, count = 0, room - cost, count + cost
    elseif cost <= size then
      wait = period_end - now
    end
    return wait, room, count > 0 and period_end or now, period_start, count, extra, limit
  end
end

if has_sliding > 0 then
  function sliding_window(cost, now, limit, size, window, stamp, count, extra, drain)
    local left = window - now % window
    local passed = math.floor(now / window) - math.floor(stamp / window)
    if passed > 0 then
      count = math.max(0, count - (passed - 1) * drain)
      extra = math.min(count, drain)
      count = count - extra
    end
    local excess, wait = count + cost - size, NEVER
    local room = size - count - muldiv_up(extra, left, window, 0)
    if cost <= room then
      wait, room, count, drain = 0, room - cost, count + cost, limit
    elseif excess <= 0 then
      wait = left - muldiv(-excess, window, extra)
    elseif cost <= size then
      local whole = math.floor((excess - 1) / drain)
      local fading = math.min(count - whole * drain, drain)
      wait = left + whole * window + muldiv_up(excess - whole * drain, window, fading, 0)
    end
    local reset = count + extra > 0 and now + left + math.ceil(count / drain) * window or now
    return wait, room, reset, now, count, extra, drain
  end
end

if has_bucket + has_leaky > 0 then
  function bucket(cost, now, limit, size, window, stamp, count, extra, drain)
    if extra >= window then extra = 0 end
    if now > stamp then
      local tokens, refill = muldiv(now - stamp, drain, window)
      count = count - tokens - math.floor((extra + refill) / window)
      extra = (extra + refill) % window
      if count <= 0 then count, extra = 0, 0 end
    end
    local room, wait = size - count, NEVER
    if cost <= room then
      wait, room, count, drain = 0, room - cost, count + cost, limit
    elseif cost <= (algorithm == LEAKY and limit + size - 1 or size) then
      local lack = count - math.max(0, size - cost)
      wait = muldiv_up(lack, window, limit, extra)
      if wait <= max_wait and count + cost <= MAX_COUNT then
        wait, room, count, drain = -wait, 0, count + cost, limit
      elseif drain > limit then
        wait = muldiv_up(lack, window, drain, extra)
      end
    end
    return wait, room, now + muldiv_up(count, window, drain, extra), now, count, extra, drain
  end
end

if has_slots > 0 then
  function concurrency(cost, now, limit, size, window, stamp, count, extra)
    local left = window - now % window
    local passed = math.floor(now / window) - math.floor(stamp / window)
    if passed > 0 then extra, count = passed == 1 and count or 0, 0 end
    local room, wait = size - count - extra, NEVER
    if cost <= room then
      wait, room, count = 0, room - cost, count + cost
    elseif cost <= size then
      wait = math.min(count + cost <= size and left or left + window, CONCURRENCY_RETRY_US)
    end
    local reset = count > 0 and now + left + window or extra > 0 and now + left or now
    return wait, room, reset, now, count, extra, limit
  end
end

if has_changes > 0 then
  function join_ban(its_end, it_is_imposed)
    if ban_end <= now or its_end <= now or is_imposed == it_is_imposed then
      if its_end > ban_end then ban_end, is_imposed = its_end, it_is_imposed end
    elseif is_imposed then
      ban_end = math.max(ban_end, math.min(its_end, now + ban))
    else
      ban_end, is_imposed = math.max(its_end, math.min(ban_end, now + ban)), true
    end
  end

  function settle(change, charged_stamp, charged_count, charged_extra)
    local amount, passed = -change, math.floor(now / window) - math.floor(charged_stamp / window)
    if change >= 0 then
      count = math.min(count + change, MAX_COUNT)
    elseif algorithm == BUCKET or algorithm == LEAKY then
      -- Each quantity is a whole number of tokens, less a fraction in units of 1 / window.
      local tokens, refill = muldiv(math.max(0, now - charged_stamp), drain, window)
      local unpaid = charged_count - tokens - math.floor((charged_extra + refill) / window)
      local fraction = (charged_extra + refill) % window
      if unpaid > amount or unpaid <= 0 then
        unpaid, fraction = math.max(0, math.min(unpaid, amount)), 0
      end
      count = count - unpaid - math.floor((extra - fraction) / window)
      extra = (extra - fraction) % window
      if count <= 0 then count, extra = 0, 0 end
    elseif algorithm == FIXED or algorithm == CALENDAR then
      if stamp == charged_stamp then count = math.max(0, count - amount) end
    elseif passed <= 0 then
      count = math.max(0, count - amount)
    elseif passed == 1 then
      extra = math.max(0, extra - amount)
    end
  end

  -- Adds a host's debt to the window that it was run up in; see `Payment` in remote.py.
  function pay(certain, owed_stamp, more, less, expected, may_refund)
    local passed = 0
    if algorithm == FIXED then
      if now >= owed_stamp + window then return end
    elseif algorithm == CALENDAR then
      if owed_stamp < period_start then return end
    elseif algorithm == SLIDING or algorithm == CONCURRENCY then
      passed = math.floor(now / window) - math.floor(owed_stamp / window)
    end
    if algorithm ~= SLIDING and algorithm ~= CONCURRENCY then
      certain = math.min(certain, expected) -- Time has forgiven the rest.
    end

    local change = math.min(expected - (passed <= 0 and count or extra), certain + more)
    if change < certain - less then
      -- Other hosts' charges hide what ran. No slot is left held, and no charge is refunded twice.
      change = algorithm == CONCURRENCY and certain - less or certain
    end
    local is_other_window = algorithm == FIXED and stamp ~= owed_stamp
    if change < 0 and (is_other_window or not may_refund) then change = 0 end

    if passed <= 0 then
      if is_other_window and count == 0 then stamp = owed_stamp end
      count = math.max(0, math.min(count + change, MAX_COUNT))
    elseif passed == 1 then
      extra = math.max(0, math.min(extra + change, MAX_COUNT))
    end
  end
end

-- New values by key. Each is written once, however many requests of the batch touch it. Those
-- that are `renewed` need a new expiry.
local changed, renewed = {}, {}
local output, undecided, admitted, next_receipt = { '' }, nil, true, #keys
for index = 1, #keys do
  if index > next_receipt then break end
  local key = keys[index]
  local old = changed[key] or try('GET', key)
  local expires, stored_ban, resets, resets_until = 0, 0, 0, 0
  if old then
    if old.err then return redis.error_reply(old.err .. ' (in GET)') end
    stamp, count, extra, drain, expires, stored_ban = read(ENTRY, old)
    if #old > ENTRY_BYTES then resets, resets_until = read(LAST_RESET, old, ENTRY_BYTES + 1) end
    if resets_until <= now then resets = 0 end
  end
  ban_end = stored_ban - stored_ban % 1
  is_imposed = ban_end < stored_ban

  local operation, is_last, shadow, amount, wait, remaining, reset, empty_at, _
  operation, is_last, algorithm, shadow, limit, size, window, ban, max_wait, amount, at =
    read(CHARGE, input, at)
  local own_window = window
  if algorithm == CALENDAR then
    local first, second, third, last
    first, second, third, last, at = read(PERIODS, input, at)
    if now < first or now >= last then return pack(LATE, now) end
    period_start = now < second and first or now < third and second or third
    window = (now < second and second or now < third and third or last) - period_start
  end
  local step = algorithm == FIXED and fixed_window or algorithm == SLIDING and sliding_window
    or algorithm == CONCURRENCY and concurrency or algorithm == CALENDAR and calendar_window
    or bucket

  -- A counter that another window began is left alone, and this rule counts in a side counter.
  local first_expires, is_side, sides = expires, false, ''
  if expires > now and algorithm == CALENDAR then
    is_side = stamp ~= period_start or expires ~= period_start + window
  elseif expires > now and algorithm == FIXED and count <= drain then
    is_side = expires ~= stamp + window
  elseif expires > now and algorithm ~= CONCURRENCY then
    _, _, reset = step(NEVER, stamp, drain, size, window, stamp, count, extra, drain)
    is_side = expires ~= (reset < NEVER and reset or NEVER)
  end
  for side = SIDES_AT, old and #old or 0, ENTRY_BYTES do
    local its_expiry, its_window = read('<dd', old, side + TIMES_AT - 1)
    if its_expiry > now and its_window == own_window then
      local its_stamp, its_count, its_extra, its_drain = read(ENTRY, old, side)
      local _, left = step(0, now, limit, size, window, stamp, count, extra, math.max(drain, limit))
      local _, its_left = step(0, now, limit, size, window, its_stamp, its_count, its_extra,
        math.max(its_drain, limit))
      is_side = first_expires > now
      if not (is_side and first_expires < its_expiry and math.max(left, 0) < its_left) then
        stamp, count, extra, drain = its_stamp, its_count, its_extra, its_drain
        if count + extra == 0 then stamp = now end
      end
      expires = its_expiry
    elseif its_expiry > now then
      sides = sides .. old:sub(side, side + ENTRY_BYTES - 1)
    end
  end

  if operation == RESET then
    -- A time, so that it still rises after the key has expired.
    resets, resets_until = math.max(now, resets + 1), math.max(first_expires, resets_until)
    expires, ban_end, is_imposed, is_side, sides, renewed[key] = 0, 0, false, false, '', true
  elseif operation == BAN then
    join_ban(now + amount, true)
    amount = 0
  elseif operation == UNBAN then
    ban_end, is_imposed = 0, false
  end
  if expires <= now then stamp, count, extra, drain = now, 0, 0, 0 end
  if drain < limit then drain = limit end

  if operation == SETTLE or operation == PAY then
    local known_resets, its_stamp, its_count, its_extra, more, less, its_ban, room_before
    _, room_before, _, stamp, count, extra, drain =
      step(0, now, limit, size, window, stamp, count, extra, drain)
    if operation == PAY then
      local receipt, version, lasts_until = keys[next_receipt]
      its_stamp, more, less, its_count, its_ban, known_resets, version, lasts_until, at =
        read(PAYMENT, input, at)
      local paid = changed[receipt] or try('GET', receipt) or pack(ENTRY, 0, 0, 0, 0, 0, 0)
      if paid.err then return redis.error_reply(paid.err .. ' (in GET)') end
      local paid_version, paid_cost, paid_more, paid_less = read(ENTRY, paid)
      if version > paid_version then
        pay(amount - paid_cost, its_stamp, more - paid_more, less - paid_less, its_count,
          resets <= known_resets)
        changed[receipt] = pack(ENTRY, version, amount, more, less, lasts_until, 0)
        renewed[receipt] = true
      else
        its_ban = nil
      end
      next_receipt = next_receipt - 1
    else
      its_stamp, its_count, its_extra, known_resets, at = read(CORRECTION, input, at)
      if amount >= 0 or resets <= known_resets then
        settle(amount, its_stamp, its_count, its_extra)
      end
    end
    _, remaining, reset, stamp, count, extra, drain =
      step(0, now, limit, size, window, stamp, count, extra, drain)
    wait = 0
    if remaining > math.max(0, room_before) and ban > 0 and not is_imposed then ban_end = 0 end
    if its_ban and resets <= known_resets then join_ban(math.abs(its_ban), its_ban < 0) end
  else
    local its_stamp, its_count, its_extra, its_drain = stamp, count, extra, drain
    local is_banned = ban_end > now and (ban > 0 or is_imposed)
    wait, remaining, reset, stamp, count, extra, drain =
      step(amount, now, limit, size, window, stamp, count, extra, drain)
    if wait > 0 and ban > 0 and operation == DECIDE and not is_banned then
      ban_end = math.min(now + math.max(ban, wait < NEVER and wait or 0), NEVER)
      is_banned, is_imposed = true, false
    end
    if is_banned or operation ~= DECIDE then -- The cost has been judged, and is not added.
      _, remaining, reset, stamp, count, extra, drain =
        step(0, now, limit, size, window, its_stamp, its_count, its_extra, its_drain)
    end
    if is_banned then
      if not is_imposed then ban_end = math.min(ban_end, math.max(now + ban, reset)) end
      empty_at = math.min(reset, NEVER)
      wait, remaining, reset = math.max(wait, ban_end - now), 0, math.max(reset, ban_end)
    end
    if wait > 0 and shadow == 0 and operation == DECIDE then admitted = false end
  end
  if wait > NEVER then wait = NEVER end
  if remaining < 0 then remaining = 0 end
  if reset > NEVER then reset = NEVER end
  output[index] = pack(VERDICT, now, wait, remaining, reset, stamp, count, extra, drain, resets,
    is_imposed and -ban_end or ban_end)

  -- A refusal is always kept, and an admission once the whole request is admitted.
  if operation ~= PEEK then
    empty_at = empty_at or reset
    if empty_at <= now then empty_at = 0 end
    if is_imposed then ban_end = ban_end + 0.5 end
    local value = pack(ENTRY, stamp, count, extra, drain, empty_at, ban_end)
    if is_side then
      empty_at = math.max(empty_at, first_expires)
      sides = sides .. pack(ENTRY, stamp, count, extra, drain, empty_at, own_window)
      value = old:sub(1, BAN_AT - 1) .. value:sub(BAN_AT)
      resets_until = math.max(resets_until, empty_at) -- The key lives as long.
    end
    if resets > 0 or sides ~= '' then
      value = value .. pack(LAST_RESET, resets, resets_until) .. sides
    end
    if not old or empty_at ~= expires or ban_end ~= stored_ban or #value ~= #old then
      renewed[key] = true
    end
    if ban_end > now or stored_ban > now or operation == RESET or operation == UNBAN then
      -- A ban is kept under every algorithm's key, so that it outlasts a change of algorithm. They
      -- are in the same slot, and a server that refuses them as undeclared goes without.
      local start, own, finish = key:match('^(.*:)([%a-]+)(:{%x+})$')
      local names = 'fixed-window sliding-window token-bucket concurrency leaky-bucket'
      for name in string.gmatch(own and names or '', '%S+') do
        local other = start .. name .. finish
        local its = changed[other] or try('GET', other) or pack(ENTRY, 0, 0, 0, 0, 0, 0)
        local its_end = name ~= own and not its.err and read('<d', its, BAN_AT)
        if its_end and (ban_end > its_end or ban_end == 0 and its_end > now) then
          changed[other] = its:sub(1, BAN_AT - 1) .. pack('<d', ban_end) .. its:sub(ENTRY_BYTES + 1)
          renewed[other] = true
        end
      end
    end
    if value == old or not old and empty_at + ban_end + resets == 0 then -- Nothing is to be kept.
    elseif wait > 0 or operation ~= DECIDE or (is_last == 1 and admitted) then
      changed[key] = value
    elseif admitted then
      undecided = { key = key, value = value, earlier = undecided }
    end
  end
  if is_last == 1 then
    while undecided and admitted do
      changed[undecided.key], undecided = undecided.value, undecided.earlier
    end
    undecided, admitted = nil, true
  end
end

-- Redis refuses a script's first write or none, so after an error nothing has changed.
-- A spent entry is left to expire. To delete it while its slot moves to another shard would send
-- the next command there.
for key, value in next, changed do
  -- SETRANGE keeps the expiry, and takes half the time.
  if renewed[key] or try('SETRANGE', key, '0', value) ~= #value then
    local times = #value > ENTRY_BYTES and '<dddd' or '<dd'
    local lives_until = math.max(now, read(times, value, TIMES_AT))
    local reply = try('SET', key, value, 'PX', math.ceil((lives_until - now) / 1000) + 1000)
    if reply.err then return redis.error_reply(reply.err .. ' (in SET)') end
  end
end
return table.concat(output)
