-- Sends prepared requests in turn, each under a new id, and records every reply with its time.
-- Arguments: the file of requests, the file for the record, the seconds to send for, and the ids' prefix.
-- It keeps its own time: wrk would leave out the requests that are under way when its time ends.
local ffi = require("ffi")
ffi.cdef("typedef struct { long seconds, nanoseconds; } moment; int clock_gettime(int, moment *);")
local MONOTONIC, moment = 1, ffi.new("moment")
local heads, tails, sent, answered = {}, {}, -1, 0
local record, seconds, prefix, deadline

local function microseconds()
  ffi.C.clock_gettime(MONOTONIC, moment)
  return tonumber(moment.seconds) * 1e6 + math.floor(tonumber(moment.nanoseconds) / 1e3)
end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for line in file:lines() do
    local head, tail = line:match("(%d+) (%d+)")
    heads[#heads + 1] = file:read(tonumber(head))
    tails[#tails + 1] = file:read(tonumber(tail))
  end
  record, seconds, prefix = assert(io.open(args[2], "wb")), tonumber(args[3]), args[4]
end

function request()
  local now = microseconds()
  if sent >= 0 then  -- wrk first asks for one request to look at, and never sends it.
    deadline = deadline or now + seconds * 1e6
    if now > deadline then
      if answered == sent then
        record:close()
        os.exit(0)
      end
      return ""
    end
    record:write(string.format("sent %.0f\n", now))
  end
  local place, id = sent % #heads + 1, string.format("%012d", sent)
  sent = sent + 1
  return heads[place] .. prefix .. id .. tails[place]
end

function response(status, headers, body)
  local now = microseconds()
  local json_bytes = headers["Inference-Header-Content-Length"] or headers["inference-header-content-length"]
  record:write(string.format("reply %.0f %d %s %d\n", now, status, json_bytes or 0, #body), body)
  answered = answered + 1
end
