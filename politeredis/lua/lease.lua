-- One Store.Lease. KEYS are the records of the request's quotas, narrowest first,
-- and then what has been learned of each. ARGV[1] is the request in JSON, as in
-- request.go, and the reply is as in reply.go.

local LATE_PARTS = 40 -- late calls may cost a sliding window one part in this many
local LONGEST_TURN = SECOND -- a member comes back this soon, in case a learned pace has risen
local MAX_SPENT = 1e13 -- cjson would write more with an exponent

local req = cjson.decode(ARGV[1])
local early = min(req.span, SECOND) -- by how much the member's distance makes it ask
req.span = max(SPAN, early)
local member, cost, span = req.member, req.cost, req.span
local yields = req.reserve > 0
local turnName = yields and member .. '+' or member
local clock = redis.call('TIME')
local now = clock[1] * SECOND + clock[2]

-- Redis runs a command however long it was stalled, and even if the client has
-- given up. The request's times would then be false, so it changes nothing.
if math.abs(now - req.sent) > req.tolerance then return cjson.encode({untimely = true, now = digits(now)}) end

local values = redis.call('MGET', unpack(KEYS))
local recs, same = {}, {}
for i, quota in ipairs(req.quotas) do
  local rec, isNew = load(values[i], now)
  age(rec, now)
  same[i] = unchanged(rec, quota, member, now)
  hear(rec, quota, req, now, isNew)
  recs[i] = rec
end

-- The record for which the request states a learned pace, and the gap after each call.
local paced, pacedGap = nil, 0
for i, quota in ipairs(req.quotas) do
  if quota.pace > 0 and not paced then
    paced, pacedGap, same[i] = recs[i], ceil(min(SECOND * (cost[''] or 0) / quota.pace, FOREVER)), false
  end
end

-- kept returns how much of cap these calls must leave. One call always fits.
local function kept(cap, unit)
  return min(floor(req.reserve * cap + 1e-9), max(0, cap - (cost[unit] or 0)))
end

-- binding returns the rates of a record that a call must keep to.
local function binding(rec)
  local rates = {}
  for _, r in pairs(rec.rates) do
    if obeyed(r, now) and (cost[r.unit] or 0) > 0 then rates[#rates + 1] = r end
  end
  return rates
end

-- callsAhead returns the calls of the turns that come before this member's.
local function callsAhead(rec)
  local mine, ahead = rec.turns[turnName], 0
  for _, turn in pairs(rec.turns) do
    local earlier = not mine or turn.since < mine.since
    if earlier and (yields or not turn.yields) then ahead = ahead + turn.calls end
  end
  return ahead
end

-- dueOn returns when a record's rates let the member's first call go, behind the
-- members that were given a turn before it, and when those with a reserve do.
local function dueOn(rec, rates)
  local ahead, due, spare = callsAhead(rec), now, now
  for _, r in ipairs(rates) do
    local each, keep = cost[r.unit], kept(r.cap, r.unit)
    local at = kinds[r.kind].due(r, now, ahead * each, each, keep)
    due = max(due, at)
    if keep > 0 then spare = max(spare, at) end
  end
  return min(ceil(due), now + FOREVER), min(ceil(spare), now + FOREVER)
end

-- leaseSize returns how many calls a lease that starts at start may have: a span
-- of each rate, or half of the member's share of what can go at once.
local function leaseSize(start)
  local calls = req.calls
  for _, rec in ipairs(recs) do
    local parts = 2 * memberCount(rec, now)
    for _, r in ipairs(binding(rec)) do
      local free = r.cap - kinds[r.kind].used(r, start) - kept(r.cap, r.unit)
      local amount = max(span / step(r), free / parts)
      if r.kind ~= 'bucket' then amount = min(amount, free) end
      calls = min(calls, floor(amount / cost[r.unit]))
    end
    for _, w in pairs(rec.windows) do
      local each = cost[w.unit] or 0
      if each > 0 then calls = min(calls, floor((w.left - kept(w.limit, w.unit)) / each / parts)) end
    end
  end
  if pacedGap > 0 then calls = min(calls, floor(span / pacedGap)) end
  return max(1, calls)
end

-- reserve charges calls from start on, and returns their gap and how long they are valid.
local function reserve(rates, start, calls)
  if paced then paced.paceDue = start + calls * pacedGap end
  local gap, valid, grace = pacedGap, FOREVER, span
  for _, r in ipairs(rates) do
    local each = cost[r.unit]
    if r.kind == 'bucket' then
      -- A busy member asks a little after its last call. The lease makes up for
      -- that, or a high rate would lose a round trip in every SPAN.
      local rest, late = (calls - 1) * each * step(r), start - r.full
      local from = start - (late > 0 and late <= SPAN and min(late, rest / 5) or 0)
      -- Nor is a hole left in a fast bucket's schedule for another quota's sake.
      if r.full >= now and late > 0 and late <= SPAN and each * step(r) <= SPAN / 2 then from = r.full end
      local last = bucket.due(r, from, (calls - 1) * each, each, kept(r.cap, r.unit))
      if calls > 1 then gap = max(gap, (last - start) / (calls - 1)) end
      bucket.spend(r, from, calls * each)
    elseif r.kind == 'fixed' then
      valid = min(valid, select(2, window(r, start)) - start)
    else
      grace = min(grace, max(SPAN, r.per / LATE_PARTS))
    end
  end
  -- After a long wait, a late timer should not cost another.
  valid = min(valid, (calls - 1) * gap + grace + min((start - now) / 100, SECOND))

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
    rec.turns[turnName] = nil
  end
  return gap, valid
end

-- reportedDue returns when the windows that the server reports have more than their reserve.
local function reportedDue()
  local due = now
  for _, rec in ipairs(recs) do
    for _, w in pairs(rec.windows) do
      local each = cost[w.unit] or 0
      if each > 0 and w.left < each + kept(w.limit, w.unit) then due = max(due, w.reset) end
    end
  end
  return due
end

-- giveTurn keeps the member's place on a record until it is back at at.
local function giveTurn(rec, at, calls)
  local turn = rec.turns[turnName]
  if turn or size(rec.turns) < MAX_MEMBERS then
    rec.turns[turnName] = {since = turn and turn.since or now, at = at, calls = calls, span = span, yields = yields or nil}
  end
end

-- horizon returns the time from which the windows of some calendar are not known.
local function horizon()
  local at = math.huge
  for _, quota in ipairs(req.quotas) do
    for _, spec in ipairs(quota.rates) do
      if spec.edges then at = min(at, spec.edges[#spec.edges]) end
    end
  end
  return at
end

-- decide returns the lease's calls, start, gap and validity, and why it waits.
local function decide()
  local held = 0
  for _, rec in ipairs(recs) do held = max(held, heldUntil(rec, cost)) end
  if held > now then return 0, held, 0, 0, 'paused' end
  if req.calls == 0 then return 0, now, 0, 0 end
  local reset = reportedDue()
  if reset > now then return 0, reset, 0, 0, 'quota' end

  local rates, start, widest, slowest = {}, now, now, nil
  local spare, scarcest = now, nil
  for _, rec in ipairs(recs) do
    local own = binding(rec)
    if #own > 0 then
      local ownSpare
      widest, ownSpare = dueOn(rec, own)
      if ownSpare > spare then spare, scarcest = ownSpare, rec end
      if widest > start then start, slowest = widest, rec end
      for _, r in ipairs(own) do rates[#rates + 1] = r end
    end
  end
  if start - now > req.maxWait or start >= horizon() then return 0, start, 0, 0 end

  -- A learned pace may change at any moment, so nothing is reserved beyond a span.
  local calls, pacedDue = leaseSize(start), paced and paced.paceDue or 0
  local wait = paced and min(max(0, pacedDue - now) + callsAhead(paced) * pacedGap, FOREVER) or 0
  if wait > req.maxWait then return 0, now + wait, 0, 0, 'learned' end
  if wait > span then
    local at = now + min(wait - span / 2, LONGEST_TURN)
    giveTurn(paced, at, calls)
    return 0, at, 0, 0, 'learned'
  end

  -- Urgent calls could not get past a reservation that waits for room above the reserve.
  if spare - now > span then
    giveTurn(scarcest, spare - span, calls)
    return 0, spare - span, 0, 0
  end

  -- A reservation for later than the widest quota is free would shut the other
  -- routes out until then. The member gets a turn instead, and comes back for it
  -- early by the widest quota's backlog.
  local hasTurn = slowest and slowest.turns[turnName]
  if start - widest > (hasTurn and span or early) then
    local at = now + start - widest
    giveTurn(slowest, at, calls)
    return 0, at, 0, 0
  end
  local gap, valid = reserve(rates, max(start, pacedDue), calls)
  return calls, max(start, pacedDue), gap, valid, pacedDue >= start and 'learned' or nil
end

-- spentOf returns how much of a rate's current window is spent.
local function spentOf(r)
  if r.kind == 'bucket' then return 0 end
  if r.kind == 'fixed' and window(r, now) > now then return r.n end -- calls are booked into a later one
  return min(kinds[r.kind].used(r, now), r.n)
end

local calls, start, gap, valid, reason = decide()
local paused = reason == 'paused'
-- A member that cannot wait so long is not expected back.
local expected = (paused or start - now <= req.maxWait) and start or now
local members, spent, paces, searches, holds = {}, {}, {}, {}, {}
for i, rec in ipairs(recs) do
  members[i] = memberCount(rec, now)
  spent[i] = cjson.null -- an empty table would become an object
  if #req.quotas[i].rates > 0 then spent[i] = {} end
  for j, spec in ipairs(req.quotas[i].rates) do spent[i][j] = min(spentOf(rec.rates[spec.id]), MAX_SPENT) end
  if not same[i] or expected > now then save(KEYS[i], rec, member, expected, now) end

  local learned = learn(KEYS[#recs + i], values[#recs + i], req.quotas[i], now)
  paces[i], searches[i] = learned.pace or 0, searchReply(learned.search, now)
  for scope, ends in pairs(learned.holds) do holds[scope] = max(holds[scope] or 0, ends - now) end
end

-- cjson keeps 14 digits of a number, which is too few for a time.
for scope, left in pairs(holds) do holds[scope] = digits(left) end
return cjson.encode({
  calls = digits(calls), now = digits(now), wait = digits(ceil(start - now)), gap = digits(ceil(gap * 1000)),
  valid = digits(floor(valid)), paused = paused, reason = not paused and reason or nil,
  members = members, spent = spent, paces = paces, searches = searches,
  holds = next(holds) and holds,
})
