-- Has wrk ask for the paths in a file, in turn. Arguments: the file, and the pipelining depth.
-- luacheck: globals wrk init request done
local requests, turn = {}, 0

function init(args)
  local depth, group = tonumber(args[2]), {}
  local head, tail = wrk.format("GET", "\0"):match("^(.*)%z(.*)$")
  for path in io.lines(args[1]) do
    group[#group + 1] = head .. path .. tail
    if #group == depth then
      requests[#requests + 1] = table.concat(group)
      group = {}
    end
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print("result", summary.requests, summary.duration, errors.status, broken, latency:percentile(99))
end
