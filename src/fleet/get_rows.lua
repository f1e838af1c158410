-- As MGET, but it gives no more than ARGV[1] bytes of values. In place of the first value that
-- doesn't fit it gives its length, and there it stops.
local values, room = {}, tonumber(ARGV[1])
for index, key in ipairs(KEYS) do
  local value = redis.call('GET', key)
  if value and #value > room then
    values[index] = #value
    break
  end
  values[index] = value
  room = room - (value and #value or 0)
end
return values
