-- What members have learned of a quota, and the store only passes on: narrow holds,
-- a pace and its search. They have a key of their own, which outlives the record.

local MAX_HOLDS = 64
local PACE_LIFE = 120 * SECOND -- a pace or a search outlives the last news of it by this
local MAX_TEXT, MAX_COUNT = 4096, 2 ^ 31 - 1

local function loadLearned(value, now)
  local ok, learned = pcall(cmsgpack.unpack, value or '')
  if not (ok and type(learned) == 'table' and type(learned.holds) == 'table') then return {holds = {}} end
  for scope, ends in pairs(learned.holds) do
    if ends <= now then learned.holds[scope] = nil end
  end
  if learned.pace and learned.lapses <= now then learned.pace, learned.lapses = nil, nil end
  if learned.search and learned.search.lapses <= now then learned.search = nil end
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

-- hearSearch reports whether the news has changed the search.
local function hearSearch(learned, news, now)
  local s, version = learned.search, tonumber(news.version)
  local sent, refused = max(0, tonumber(news.sent)), max(0, tonumber(news.refused))
  if version > (s and s.version or 0) and #news.text <= MAX_TEXT then
    learned.search = {version = version, text = news.text, stored = now, lapses = now + PACE_LIFE, sent = 0, refused = 0}
    return true
  end
  if not s or version + sent + refused == 0 then return false end
  s.sent, s.refused, s.lapses = min(s.sent + sent, MAX_COUNT), min(s.refused + refused, MAX_COUNT), now + PACE_LIFE
  return true
end

-- searchReply returns a search, which may be nil, as reply.go reads it.
local function searchReply(s, now)
  s = s or {version = 0, text = '', stored = now, sent = 0, refused = 0}
  return {version = digits(s.version), text = s.text, age = digits(now - s.stored), sent = digits(s.sent), refused = digits(s.refused)}
end

-- learn returns what a key's value holds, after adding the member's news to it.
local function learn(key, value, news, now)
  local learned = loadLearned(value, now)
  local searched = hearSearch(learned, news.search, now)
  if #news.holds == 0 and news.pace <= 0 and not searched then return learned end

  for _, hold in ipairs(news.holds) do addHold(learned.holds, hold.scope, now + hold.left) end
  if news.pace > 0 then learned.pace, learned.lapses = news.pace, now + PACE_LIFE end
  local last = max(learned.lapses or now, learned.search and learned.search.lapses or now)
  for _, ends in pairs(learned.holds) do last = max(last, ends) end
  redis.call('SET', key, cmsgpack.pack(learned), 'PX', digits((last - now + KEEP) / 1000))
  return learned
end
