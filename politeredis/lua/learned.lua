-- What members have learned of a quota, and the store only passes on: narrow holds,
-- and a pace. They have a key of their own, since the first release sets a record's
-- expiry by the fields that it knows.

local MAX_HOLDS = 64
local PACE_LIFE = 25 * 3600 * SECOND -- so that a daily job finds it

local function loadLearned(value, now)
  local ok, learned = pcall(cmsgpack.unpack, value or '')
  if not (ok and type(learned) == 'table' and type(learned.holds) == 'table') then return {holds = {}} end
  for scope, ends in pairs(learned.holds) do
    if ends <= now then learned.holds[scope] = nil end
  end
  if learned.pace and learned.lapses <= now then learned.pace, learned.lapses = nil, nil end
  return learned
end

local function addHold(holds, scope, ends)
  holds[scope] = max(holds[scope] or 0, ends)
  if size(holds) <= MAX_HOLDS then return end
  local soonest = scope
  for other, otherEnds in pairs(holds) do
    if otherEnds < holds[soonest] then soonest = other end
  end
  holds[soonest] = nil
end

-- learn returns what a key's value holds, after adding the member's news to it.
local function learn(key, value, news, now)
  local learned = loadLearned(value, now)
  if #news.holds == 0 and news.pace == 0 then return learned end

  for _, hold in ipairs(news.holds) do addHold(learned.holds, hold.scope, now + hold.left) end
  if news.pace > 0 then
    learned.pace, learned.lapses = news.pace, now + PACE_LIFE
  elseif news.pace < 0 then
    learned.pace, learned.lapses = nil, nil
  end

  local last = learned.lapses or now
  for _, ends in pairs(learned.holds) do last = max(last, ends) end
  redis.call('SET', key, cmsgpack.pack(learned), 'PX', digits((last - now + KEEP) / 1000))
  return learned
end
