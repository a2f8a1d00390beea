-- Sends the requests of a file in turn. They are whole HTTP requests, each ended by a NUL.
local requests, sent = {}, 0

function init(args)
  for text in assert(io.open(args[1], "rb")):read("*a"):gmatch("%Z+") do
    requests[#requests + 1] = text
  end
end

function request()
  sent = sent % #requests + 1
  return requests[sent]
end

function done(summary)
  local e = summary.errors
  print(summary.requests, summary.duration, e.status, e.connect + e.read + e.write + e.timeout)
end
