-- The arithmetic of configured rates. Times are microseconds on Redis's clock.
--
-- A rate has a kind, n, per and cap (the most that can go at once), and an account
-- that depends on its kind. Each kind has:
--
--   used(r, at)                  how much of cap is spent or reserved
--   due(r, now, ahead, n, keep)  when n may go and leave keep, once ahead has
--   spend(r, at, n)
--   refund(r, now, at, n)        gives back n of what was spent at at
--   rested(r)                    when the account will be empty

local min, max, floor, ceil = math.min, math.max, math.floor, math.ceil

local SECOND = 1e6
local FOREVER = 50 * 365 * 86400 * SECOND

-- A bucket's account is full, the time at which it will be.
local bucket = {}

local function step(r) return r.per / r.n end

function bucket.used(r, at) return ceil(max(0, r.full - at) / step(r)) end

-- A cost above cap goes when the bucket is full, and is paid off afterwards.
function bucket.due(r, now, ahead, n, keep)
  return max(r.full, now) + (ahead + min(n, r.cap) + keep - r.cap) * step(r)
end

function bucket.spend(r, at, n) r.full = min(max(r.full, at) + n * step(r), at + FOREVER) end

function bucket.refund(r, now, _, n) r.full = max(r.full - n * step(r), min(r.full, now)) end

function bucket.rested(r) return r.full end

-- A fixed window's account is the count in the latest window drawn on, and when
-- that ends. Lua has no calendar, so a rate that follows one also has when that
-- window opens, and the edges of the next few, from the last member that stated it.
local fixed = {}

-- windowAt returns when the window that holds at opens and ends.
local function windowAt(r, at)
  if not r.edges then return at - at % r.per, at - at % r.per + r.per end
  for i = 2, #r.edges do
    if at < r.edges[i] then return r.edges[i - 1], r.edges[i] end
  end
  return at, at + r.per -- only for a member that does not state the rate
end

-- window returns the same, and the count, for the window that a call at at draws on.
local function window(r, at)
  if at < r.ends then return r.opens or r.ends - r.per, r.ends, r.count end
  local opens, ends = windowAt(r, at)
  return opens, ends, 0
end

function fixed.used(r, at) return select(3, window(r, at)) end

-- Past the last of its edges, due says only that it is no sooner.
function fixed.due(r, now, ahead, n, keep)
  local opens, ends, count = window(r, now)
  local most = r.n - keep
  local whole = floor((min(count, most) + ahead + min(n, most) - 1) / most)
  if whole == 0 then return opens end
  if not r.edges then return ends + (whole - 1) * r.per end
  for _, edge in ipairs(r.edges) do
    if edge > ends and whole > 1 then ends, whole = edge, whole - 1 end
  end
  return ends
end

function fixed.spend(r, at, n)
  local opens, ends, count = window(r, at)
  r.opens, r.ends, r.count = r.edges and opens, ends, count + n
end

function fixed.refund(r, _, at, n)
  if at >= (r.opens or r.ends - r.per) then r.count = max(0, r.count - n) end
end

function fixed.rested(r) return r.ends end

-- A sliding window's account is a log of times and amounts, oldest first. In a
-- long one, neighbours share an entry at the later time, which bounds its length
-- whatever n is, and holds a call back by at most a period over LOG_CELLS.
local sliding = {}

local LOG_EXACT, LOG_CELLS, LOG_MOST = 32, 128, 256

function sliding.used(r, at)
  local used = 0
  for i, time in ipairs(r.times) do
    if time + r.per > at then used = used + r.amounts[i] end
  end
  return used
end

function sliding.due(r, now, ahead, n, keep)
  local most = r.n - keep
  local need = ahead + min(n, most)
  local whole = floor((need - 1) / most)
  local room = most - (need - whole * most)
  for i = #r.times, 1, -1 do
    room = room - r.amounts[i]
    if room < 0 then return max(now, r.times[i] + r.per) + whole * r.per end
  end
  return now + whole * r.per
end

function sliding.spend(r, at, n)
  local last, cell = #r.times, r.per / LOG_CELLS
  if last > 0 and (at <= r.times[last] or last >= LOG_MOST
      or last >= LOG_EXACT and floor(at / cell) == floor(r.times[last] / cell)) then
    r.times[last], r.amounts[last] = max(at, r.times[last]), r.amounts[last] + n
  else
    r.times[last + 1], r.amounts[last + 1] = at, n
  end
end

function sliding.refund(r, now, at, n)
  if at + r.per <= now then return end
  for i, time in ipairs(r.times) do
    if time >= at then
      local back = min(n, r.amounts[i])
      r.amounts[i], n = r.amounts[i] - back, n - back
    end
  end
end

function sliding.rested(r) return #r.times > 0 and r.times[#r.times] + r.per or 0 end

function sliding.trim(r, now)
  while #r.times > 0 and r.times[1] + r.per <= now do
    table.remove(r.times, 1)
    table.remove(r.amounts, 1)
  end
end

local kinds = {bucket = bucket, fixed = fixed, sliding = sliding}

local function newRate(spec)
  local r = {kind = spec.kind, unit = spec.unit, n = spec.n, per = spec.per, cap = spec.cap, edges = spec.edges}
  if r.kind == 'bucket' then
    r.full = 0
  elseif r.kind == 'fixed' then
    r.ends, r.count = 0, 0
  else
    r.times, r.amounts = {}, {}
  end
  return r
end

-- drained returns what a bucket's full is when it is empty at at.
local function drained(r, at) return at + r.cap * step(r) end

-- chargePaced records n that something else paced between two times. It can empty
-- a bucket, but leaves no debt.
local function chargePaced(r, from, to, n)
  local before = r.full
  bucket.spend(r, from, n)
  r.full = max(before, min(r.full, drained(r, to)))
end

-- chargeLate records n that was spent without a lease in the course of the last age.
local function chargeLate(r, now, age, n)
  if age <= 0 then
    kinds[r.kind].spend(r, now, n)
  elseif r.kind == 'bucket' then
    chargePaced(r, now - age, now, n)
  else
    local covered = r.kind == 'fixed' and now - windowAt(r, now) or r.per
    kinds[r.kind].spend(r, now, ceil(n * min(1, covered / age)))
  end
end
