-- Moves up to a number of failed messages, oldest first, to the back of the queue.

queue.expect({ 'source', 'error' })
messages.prepare()
local moved, size = 0, 0
while moved < tonumber(ARGV[2]) and size < queue.budget do
  local bytes = messages.redrive()
  if not bytes then
    break
  end
  moved, size = moved + 1, size + bytes
end
return moved
