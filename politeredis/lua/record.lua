-- A quota's record, and how a member's news changes it. ../FORMAT.md has the format.

local LINGER = 10 * SECOND -- a silent member, or a rate that none states, counts this long
local KEEP = 60 * SECOND   -- a record outlives all that is in it by this
local SPAN = 25000         -- a lease covers at least this much of a rate
local GRAIN = 1.5 * SECOND -- resets this close are one, rounded differently
local GUESS = SECOND       -- a window that is only expected is believed this long
local TURN_GRACE = 100000  -- a member that is later than this and its span for its turn loses it
local BOUNDLESS = 1e15     -- is left of a window that has been withdrawn
local MAX_MEMBERS, MAX_RATES, MAX_WINDOWS = 1024, 32, 16

local function digits(n) return string.format('%.0f', n) end

local function size(t)
  local n = 0
  for _ in pairs(t) do n = n + 1 end
  return n
end

-- load returns the record in a key's value, or a new one and true if it holds none.
local function load(value, now)
  local ok, rec = pcall(cmsgpack.unpack, value or '')
  if ok and type(rec) == 'table' and rec.born then return rec, false end
  return {
    born = now, at = now, rates = {}, windows = {}, members = {}, serials = {}, turns = {},
    pause = 0, held = 0, heldFrom = 0, rollCall = 0, missing = 0,
  }, true
end

local function obeyed(r, now) return r.by and now < r.wanted + LINGER end

-- age drops from a record what has lapsed.
local function age(rec, now)
  -- Members are silent while the server holds them, and have not left.
  local silent = (now < rec.held + LINGER and rec.rollCall or now) - LINGER
  rec.size = 0
  for member, expected in pairs(rec.members) do
    if expected < silent then
      rec.members[member], rec.serials[member] = nil, nil
    else
      rec.size = rec.size + 1
    end
  end
  for member, turn in pairs(rec.turns) do
    if now > turn.at + TURN_GRACE + (turn.span or 0) then rec.turns[member] = nil end
  end
  for id, r in pairs(rec.rates) do
    if r.kind == 'sliding' then sliding.trim(r, now) end
    if now > r.owed + LINGER then rec.rates[id] = nil end
  end
  for name, w in pairs(rec.windows) do
    if now < w.reset then
      -- It stands.
    elseif w.guessed or w.limit == 0 or now > w.reset + LINGER then
      rec.windows[name] = nil
    else
      -- The first calls of a window are on their way before any answer tells of
      -- it, so they are counted against the window that is expected.
      w.guessed, w.left, w.lowest, w.opened, w.reset = true, w.limit, w.limit, now, now + GUESS
    end
  end
end

-- adopt enters the member's rates. Each distinct rate has its own account, all are
-- charged, and all that some member states are obeyed: so while settings differ,
-- the strictest hold.
local function adopt(rec, quota, member, now)
  local stated = {}
  for _, spec in ipairs(quota.rates) do stated[spec.id] = true end
  for _, spec in ipairs(quota.rates) do
    local r = rec.rates[spec.id]
    if not r then
      -- What was spent under the rates that it replaces stays spent.
      r = newRate(spec)
      r.wanted, r.owed = now, now
      local used = 0
      for id, old in pairs(rec.rates) do
        if not stated[id] and old.unit == r.unit then used = max(used, kinds[old.kind].used(old, now)) end
      end
      if used > 0 then kinds[r.kind].spend(r, now, min(used, r.cap)) end
      rec.rates[spec.id] = r
    end
    r.by, r.wanted, r.edges = member, max(r.wanted, now), spec.edges
  end

  local others, oldest = 0, nil
  for id, r in pairs(rec.rates) do
    if not stated[id] then
      if r.by == member then r.by = nil end -- its settings have changed
      others = others + 1
      if not oldest or r.wanted < rec.rates[oldest].wanted then oldest = id end
    end
  end
  if others > MAX_RATES then rec.rates[oldest] = nil end
end

-- recount charges a window the greater of two estimates of what was lost: the sum of
-- the members' own counts, which changes by extra, and the most that one of them knew
-- the fleet to have spent.
local function recount(r, extra, fleetSpent, born, now)
  local kind = kinds[r.kind]
  local summed, known = r.summed or kind.used(r, now), r.known or 0
  r.summed, r.known = summed + extra, max(known, fleetSpent)
  local change = max(r.summed, r.known) - max(summed, known)
  if change > 0 then kind.spend(r, now, change) else kind.refund(r, now, born, -change) end
end

-- recover takes in the counts of a member that the record has forgotten. The first
-- one back is taken to be typical, and each later one corrects that. A record that
-- was restored from a snapshot has some of those counts already.
local function recover(rec, quota, span, restored, now)
  local spent = false
  for _, spec in ipairs(quota.rates) do spent = spent or spec.spent + spec.fleetSpent > 0 end
  if not spent and now - quota.stamp >= KEEP then return end -- it has merely expired

  local first, members = not rec.recovered, max(1, quota.members)
  local wasMissing = rec.missing > 0
  rec.missing = first and members - 1 or max(0, rec.missing - 1)
  rec.recovered = true
  for _, spec in ipairs(quota.rates) do
    local r = rec.rates[spec.id]
    if r.kind == 'bucket' then
      -- No member can tell how much of the burst is left, and each of the others
      -- may hold a lease.
      local leases = r.unit == '' and max(span, step(r)) or span
      if first then r.full = max(r.full, drained(r, now) + (members - 1) * leases) end
    elseif first then
      r.assumed, r.summed, r.known = spec.spent, 0, restored and kinds[r.kind].used(r, now) or 0
      recount(r, spec.spent * members, spec.fleetSpent, rec.born, now)
    elseif r.assumed then
      recount(r, spec.spent - (wasMissing and r.assumed or 0), spec.fleetSpent, rec.born, now)
    end
  end
end

-- settle applies a correction. With counted, the member's own count of its
-- windows has been taken, which includes it.
local function settle(rec, s, now, counted)
  local charged = s.booking ~= 0 and s.booking or now - s.age
  for _, r in pairs(rec.rates) do
    local isBucket = r.kind == 'bucket'
    if r.unit ~= s.unit or counted and not isBucket then
      -- It is not affected.
    elseif s.n > 0 then
      chargeLate(r, now, s.age, s.n)
    elseif not (isBucket and (s.unsent or counted)) then
      kinds[r.kind].refund(r, now, charged, -s.n)
    end
  end
  -- What was spent beyond a lease shows in the server's next count.
  for _, w in pairs(rec.windows) do
    if w.unit == s.unit and s.n < 0 and charged >= w.opened then w.left = min(w.left - s.n, w.lowest) end
  end
end

-- report takes in a server's count. Within one window it keeps the lower, since
-- the server has yet to see the calls that are leased or in flight.
local function report(rec, news, now)
  local w, reset = rec.windows[news.name], now + news.reset
  if not w and size(rec.windows) >= MAX_WINDOWS then return end
  if w and w.guessed and not w.withdrawn then
    w.guessed, w.reset = nil, reset
  elseif not w or reset > w.reset + GRAIN then
    w = {unit = news.unit, left = news.remaining, lowest = news.remaining, opened = now, reset = reset}
    rec.windows[news.name] = w
  elseif reset < w.reset - GRAIN or w.withdrawn then
    return -- it is of the window before, or counts only some calls
  end
  w.limit, w.reset = news.limit, min(w.reset, reset)
  w.left, w.lowest = min(w.left, news.remaining), min(w.lowest, news.remaining)
end

-- unchanged reports whether a request can add nothing to a record but that the
-- member is still there, which it was a moment ago.
local function unchanged(rec, quota, member, now)
  return not next(rec.rates) and not next(rec.windows) and #quota.rates + #quota.reported == 0 and quota.pause <= 0
    and min(rec.at, rec.members[member] or 0) > now - SECOND / 2
end

-- hear takes in all that a request says of one quota.
local function hear(rec, quota, req, now, isNew)
  local member = req.member
  local restored = rec.at < quota.stamp - SECOND
  if restored then
    -- The record has gone back in time, as after a restart from a snapshot.
    rec.born, rec.members, rec.serials, rec.size, rec.recovered, rec.missing = now, {}, {}, 0, nil, 0
    isNew = true
  end
  local forgotten = quota.stamp > 0 and (isNew or quota.stamp < rec.born)
  adopt(rec, quota, member, now)
  if not rec.members[member] then
    if forgotten then recover(rec, quota, req.span, restored, now) end
    if rec.size < MAX_MEMBERS then rec.members[member], rec.size = now, rec.size + 1 end
  end

  -- The client may send a request twice, and only a charge is safe to repeat.
  local fresh = rec.members[member] and req.serial > (rec.serials[member] or 0)
  for _, s in ipairs(req.settled) do
    if s.n > 0 or fresh then settle(rec, s, now, forgotten) end
    if s.n < 0 and fresh then rec.serials[member] = req.serial end
  end

  if quota.pause > 0 then rec.pause = max(rec.pause, now + quota.pause) end
  for _, news in ipairs(quota.reported) do report(rec, news, now) end
  for _, name in ipairs(quota.withdrawn) do
    local w = rec.windows[name]
    if w then w.withdrawn, w.limit, w.left, w.lowest = true, 0, BOUNDLESS, BOUNDLESS end
  end
end

-- heldUntil returns the time before which the server takes no call of this cost.
local function heldUntil(rec, cost)
  local held = rec.pause
  for _, w in pairs(rec.windows) do
    local need = cost[w.unit] or 1
    if need > 0 and w.left < need then held = max(held, w.reset) end
  end
  return held
end

local function memberCount(rec, now)
  return max(1, rec.size + (now < rec.born + LINGER and rec.missing or 0))
end

-- save writes the record, in which the member is next expected at expected.
local function save(key, rec, member, expected, now)
  if rec.members[member] then rec.members[member] = max(rec.members[member], expected) end

  local held = heldUntil(rec, {})
  if held > max(now, rec.held) then
    if rec.held <= now then
      -- When hold follows hold, a member has had a chance to call only before the last.
      rec.rollCall, rec.heldFrom = now < rec.held + LINGER and rec.heldFrom or now, now
    end
    rec.held = held
  end

  local last = max(expected, rec.held)
  for _, r in pairs(rec.rates) do
    if r.by == member then
      r.wanted = max(r.wanted, expected)
      r.owed = max(r.wanted, kinds[r.kind].rested(r))
    end
    last = max(last, kinds[r.kind].rested(r))
    if r.kind == 'sliding' and #r.times > 0 then last = max(last, now + r.per) end -- members remember its count that long
  end
  for _, w in pairs(rec.windows) do last = max(last, w.reset) end
  rec.at, rec.size = now, nil
  local ttl = min(last - now, FOREVER) + KEEP
  redis.call('SET', key, cmsgpack.pack(rec), 'PX', digits(ttl / 1000))
end
