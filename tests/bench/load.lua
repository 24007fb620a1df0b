-- wrk script. Its argument, if any, is a file to POST. It ends with one line of JSON.
-- There is no response() hook: it would slow wrk down until wrk is what is measured.
function init(arguments)
  if arguments[1] then
    wrk.method = "POST"
    wrk.headers["Content-Type"] = "application/json"
    wrk.headers["Accept"] = "application/json, text/event-stream"
    wrk.body = assert(io.open(arguments[1], "rb")):read("*a")
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls":%d,"seconds":%f,"refused":%d,"broken":%d,"p50":%d,"p99":%d}',
    summary.requests, summary.duration / 1e6, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50), latency:percentile(99)))
end
