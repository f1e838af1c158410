-- Takes or keeps the lead, or gives it up if `lease_ms` is 0. Gives the id of whoever holds it then.
local member, lease_ms = ARGV[1], tonumber(ARGV[2])
local leader = redis.call('GET', KEYS[1])
if leader and leader ~= member then
  return leader
elseif lease_ms == 0 then
  redis.call('DEL', KEYS[1])
  return false
end
redis.call('SET', KEYS[1], member, 'PX', lease_ms)
return member
