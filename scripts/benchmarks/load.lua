-- wrk's script. Arguments: URL, the Connection field or "", and optionally a count of URLs.
-- With a count, URL has a %d, which goes round from 1 to that count.

function init(args)
   local url, connection, count = args[1], args[2], tonumber(args[3])
   local head = "GET " .. url .. " HTTP/1.1\r\nHost: " .. url:match("//([^/]*)") .. "\r\n"
      .. (connection ~= "" and "Connection: " .. connection .. "\r\n" or "") .. "\r\n"
   local sent = 0
   request = function()
      sent = sent + 1
      local turn = count and (sent - 1) % count + 1
      return turn and head:format(turn, turn) or head
   end
end

function request() end -- wrk looks for it before init() runs

function done(summary, latency)
   local errors = summary.errors
   print(summary.requests,
         errors.connect + errors.read + errors.write + errors.status + errors.timeout,
         latency.max)
end
