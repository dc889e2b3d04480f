-- Posts one body again and again, and records each distinct reply so that every answer can be checked.
-- Arguments: the file with the body, and the file for the replies.
local seen, replies = {}, nil

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
  replies = assert(io.open(args[2], "wb"))
end

function response(status, headers, body)
  -- A server that gives each reply an id would otherwise pay for a write on every one.
  local _, id_start = body:find('"id":"', 1, true)
  local key = id_start and body:sub(1, id_start) .. body:sub((body:find('"', id_start + 1, true))) or body
  if seen[key] ~= status then
    seen[key] = status
    replies:write(status, " ", #body, "\n", body)
    replies:flush()
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"replies": %d, "microseconds": %d, "p50_microseconds": %d, "socket_errors": %d}',
    summary.requests, summary.duration, latency:percentile(50),
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end
