-- One sidecar's heartbeat. Gives the number of members, how many lend their budget and how many are
-- short of it, the switch if it was moved later than the caller's, and the invalidations after the caller's last.
local members, switch, drops, anchors, lending, short = unpack(KEYS)
local member, moved_at, position, last_drop, lineage, anchor, stance, loan_ms = unpack(ARGV)
local time = redis.call('TIME')
local now = tonumber(time[1])
local now_ms = now * 1000 + math.floor(time[2] / 1000)

redis.call('ZADD', members, now, member)
redis.call('ZREMRANGEBYSCORE', members, '-inf', now - 30)
redis.call('EXPIRE', members, 60)

local function count(set, is_in)
  if is_in then
    redis.call('ZADD', set, now_ms, member)
    redis.call('EXPIRE', set, 60)
  else
    redis.call('ZREM', set, member)
  end
  redis.call('ZREMRANGEBYSCORE', set, '-inf', now_ms - loan_ms)
  return redis.call('ZCARD', set)
end
local market = { count(lending, stance == 'lending'), count(short, stance == 'short') }

local stored = redis.call('HMGET', switch, 'moved_at', 'position')
local ahead = tonumber(moved_at) - tonumber(stored[1] or 0)
if ahead > 0 then
  redis.call('HSET', switch, 'moved_at', moved_at, 'position', position)
end

-- Feed positions, about one a minute, from which a new member can read up on past changes.
local newest = redis.call('ZRANGE', anchors, -1, -1, 'WITHSCORES')
local age = now - tonumber(newest[2] or 0)
if anchor ~= '' and (age >= 60 or (age >= 1 and not string.find(newest[1], lineage, 1, true))) then
  redis.call('ZADD', anchors, now, anchor)
  redis.call('ZREMRANGEBYRANK', anchors, 0, -65)
  redis.call('EXPIRE', anchors, 86400)
end

local new_drops = redis.call('XRANGE', drops, '(' .. last_drop, '+')
return { redis.call('ZCARD', members), market, ahead < 0 and stored[2], new_drops }
