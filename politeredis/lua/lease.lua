-- One Store.Lease. KEYS are the request's quotas, narrowest first, and ARGV[1] is
-- the request in JSON. The reply is {calls, wait, gap in nanoseconds, valid,
-- paused, now, the members of each quota...}.

local GRACE = 25000   -- how late the last call of a lease may be
local PLENTY = 1000   -- a lease may take one part in this many of what can go at once

local req = cjson.decode(ARGV[1])
local member, cost = req.member, req.cost
local clock = redis.call('TIME')
local now = clock[1] * SECOND + clock[2]

local recs, same = {}, {}
for i, value in ipairs(redis.call('MGET', unpack(KEYS))) do
  local rec, isNew = load(value, now)
  age(rec, now)
  same[i] = unchanged(rec, req.quotas[i], member, now)
  hear(rec, req.quotas[i], req, now, isNew)
  recs[i] = rec
end

-- binding returns the rates of a record that a call must keep to.
local function binding(rec)
  local rates = {}
  for _, r in pairs(rec.rates) do
    if obeyed(r, now) and (cost[r.unit] or 0) > 0 then rates[#rates + 1] = r end
  end
  return rates
end

-- dueOn returns when a record's rates let the member's first call go, behind the
-- members that were given a turn before it.
local function dueOn(rec, rates)
  local mine, ahead, due = rec.turns[member], 0, now
  for _, turn in pairs(rec.turns) do
    if not mine or turn.since < mine.since then ahead = ahead + turn.calls end
  end
  for _, r in ipairs(rates) do
    due = max(due, kinds[r.kind].due(r, now, ahead * cost[r.unit], cost[r.unit]))
  end
  return min(ceil(due), now + FOREVER)
end

-- leaseSize returns how many calls a lease that starts at start may have.
local function leaseSize(rates, start)
  local calls = req.calls
  for _, r in ipairs(rates) do
    local free = r.cap - kinds[r.kind].used(r, start)
    local amount = max(SPAN / step(r), free / PLENTY)
    if r.kind ~= 'bucket' then amount = min(amount, free) end
    calls = min(calls, floor(amount / cost[r.unit]))
  end
  for _, rec in ipairs(recs) do
    for _, w in pairs(rec.windows) do
      local each = cost[w.unit] or 0
      if each > 0 then calls = min(calls, floor(w.left / each / (2 * memberCount(rec, now)))) end
    end
  end
  return max(1, calls)
end

-- reserve charges calls from start on, and returns their gap and how long they are valid.
local function reserve(rates, start, calls)
  local gap, valid = 0, FOREVER
  for _, r in ipairs(rates) do
    local each = cost[r.unit]
    if r.kind == 'bucket' then
      -- A busy member asks a little after its last call. The lease makes up for
      -- that, or a high rate would lose a round trip in every SPAN.
      local rest, late = (calls - 1) * each * step(r), start - r.full
      local from = start - (late > 0 and late <= SPAN and min(late, rest / 5) or 0)
      -- Nor is a hole left in a fast bucket's schedule for another quota's sake.
      if r.full >= now and late > 0 and late <= SPAN and each * step(r) <= SPAN / 2 then from = r.full end
      if calls > 1 then gap = max(gap, (bucket.due(r, from, (calls - 1) * each, each) - start) / (calls - 1)) end
      bucket.spend(r, from, calls * each)
    elseif r.kind == 'fixed' then
      valid = min(valid, window(r, start) - start)
    end
  end
  -- After a long wait, a late timer should not cost another.
  valid = min(valid, (calls - 1) * gap + GRACE + min((start - now) / 100, SECOND))

  for _, rec in ipairs(recs) do
    for _, r in pairs(rec.rates) do
      local n = calls * (cost[r.unit] or 0)
      if n == 0 then
        -- It is not affected.
      elseif r.kind == 'sliding' then
        sliding.spend(r, start + valid, n) -- the latest that they can go
      elseif r.kind == 'fixed' then
        fixed.spend(r, start, n)
      elseif not obeyed(r, now) then
        chargePaced(r, start, start, n)
      end
    end
    for _, w in pairs(rec.windows) do
      if start < w.reset then w.left = w.left - calls * (cost[w.unit] or 0) end
    end
    rec.turns[member] = nil
  end
  return gap, valid
end

-- decide returns the lease's calls, start, gap and validity, and whether it is paused.
local function decide()
  local held = 0
  for _, rec in ipairs(recs) do held = max(held, heldUntil(rec, cost)) end
  if held > now then return 0, held, 0, 0, true end
  if req.calls == 0 then return 0, now, 0, 0 end

  local rates, start, widest, slowest = {}, now, now, nil
  for _, rec in ipairs(recs) do
    local own = binding(rec)
    if #own > 0 then
      widest = dueOn(rec, own)
      if widest > start then start, slowest = widest, rec end
      for _, r in ipairs(own) do rates[#rates + 1] = r end
    end
  end
  if start - now > req.maxWait then return 0, start, 0, 0 end

  -- A reservation for later than the widest quota is free would shut the other
  -- routes out until then. The member gets a turn instead, and comes back for it
  -- early by the widest quota's backlog.
  local calls = leaseSize(rates, start)
  local turn = slowest and slowest.turns[member]
  if start - widest > (turn and SPAN or 0) then
    local at = now + start - widest
    if turn or size(slowest.turns) < MAX_MEMBERS then
      slowest.turns[member] = {since = turn and turn.since or now, at = at, calls = calls}
    end
    return 0, at, 0, 0
  end
  return calls, start, reserve(rates, start, calls)
end

local calls, start, gap, valid, paused = decide()
local reply = {calls, ceil(start - now), ceil(gap * 1000), floor(valid), paused and 1 or 0, now}
-- A member that cannot wait so long is not expected back.
local expected = (paused or start - now <= req.maxWait) and start or now
for i, rec in ipairs(recs) do
  reply[#reply + 1] = memberCount(rec, now)
  if not same[i] or expected > now then save(KEYS[i], rec, member, expected, now) end
end
return reply
