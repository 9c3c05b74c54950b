-- Adds messages unless their marks show that they were added before. Each comes as its mark, a
-- second mark that stands for the first and the content together, a count, and that many words.
--
--   marks  a sorted set of marks, by the time at which each is forgotten.

local marks = queue.keys.marks
-- A mark of the gateway's own must outlast its attempts, however short the callers' window is.
local own_window = math.max(queue.window, 3600 * 1000)

queue.expect({ 'sink', 'marks' })
messages.prepare()
local forgotten = redis.call('ZRANGE', marks, '-inf', queue.now, 'BYSCORE', 'LIMIT', 0, queue.batch * 4)
if #forgotten > 0 then
  redis.call('ZREM', marks, unpack(forgotten))
end

local statuses, index = {}, 2
while index <= #ARGV do
  local mark, content_mark, count = ARGV[index], ARGV[index + 1], tonumber(ARGV[index + 2])
  local known = redis.call('ZMSCORE', marks, mark, content_mark)
  local is_own = mark == content_mark
  local until_time = queue.now + (is_own and own_window or queue.window)
  if (tonumber(known[1]) or 0) <= queue.now then
    messages.add({ unpack(ARGV, index + 3, index + 2 + count) })
    redis.call('ZADD', marks, until_time, mark, until_time, content_mark)
    statuses[#statuses + 1] = 'added'
  elseif is_own then
    redis.call('ZADD', marks, until_time, mark)
    statuses[#statuses + 1] = 'duplicate'
  else
    statuses[#statuses + 1] = known[1] == known[2] and 'duplicate' or 'reused'
  end
  index = index + 3 + count
end
-- This also makes a duplicate a write, so that WAIT covers the message that it repeats.
redis.call('PEXPIREAT', marks, tonumber(redis.call('ZRANGE', marks, -1, -1, 'WITHSCORES')[2]))
return statuses
