-- wrk script. It ends with one line of JSON. Its arguments, all optional:
--   body=FILE    what to POST
--   expect=TEXT  what each reply must contain. Reading replies slows wrk, so timed runs leave it out
--   pause=MS     how long to wait between calls
local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  local given = {}
  for _, argument in ipairs(arguments) do
    local name, value = argument:match("^(%a+)=(.*)$")
    given[name] = value
  end
  if given.body then
    wrk.method = "POST"
    wrk.headers["Content-Type"] = "application/json"
    wrk.headers["Accept"] = "application/json, text/event-stream"
    wrk.body = assert(io.open(given.body, "rb")):read("*a")
  end
  if given.expect then
    function response(_, _, body)
      if not body:find(given.expect, 1, true) then wrong = wrong + 1 end
    end
  end
  if given.pause then
    function delay() return tonumber(given.pause) end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls":%d,"seconds":%f,"refused":%d,"broken":%d,"p50":%d,"p99":%d,"wrong":%d,"received":%.0f}',
    summary.requests, summary.duration / 1e6, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(50), latency:percentile(99), threads[1]:get("wrong"), summary.bytes))
end
