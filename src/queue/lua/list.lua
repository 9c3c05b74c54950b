-- Messages on lists. The lists hold each message's own bytes; its id is known to the records alone.

local keys = queue.keys
local list = {}

local function body_field(id)
  return id .. ':body'
end

function list.prepare() end

function list.depth()
  return redis.call('LLEN', keys.source)
end

function list.failed()
  return keys.error and redis.call('LLEN', keys.error) or 0
end

function list.add(words)
  redis.call('LPUSH', keys.sink, words[1])
end

-- Looks at the `place`th oldest message, and adds what its record needs to `fields`.
function list.offer(id, place, fields)
  local body = redis.call('LINDEX', keys.source, string.format('-%d', place))
  if body then
    fields[#fields + 1], fields[#fields + 2] = body_field(id), body
    return id, body, #body
  end
end

-- Takes the messages that were offered, now that they are leased.
function list.take(count)
  for _ = 1, count do
    redis.call('LMOVE', keys.source, keys.processing, 'RIGHT', 'LEFT')
  end
end

-- Returns nothing if another client has taken the message off the processing list.
function list.take_again(id)
  local body = redis.call('HGET', keys.records, body_field(id))
  if body and redis.call('LPOS', keys.processing, body, 'RANK', -1) then
    return body, #body
  end
end

function list.touch() end

-- Messages mostly finish oldest first, and so are sought from the tail. Behind a long wait for
-- retries, a new one is much nearer the head.
local is_backlogged
local function direction(deliveries)
  if is_backlogged == nil then
    is_backlogged = redis.call('ZCARD', keys.waiting) > redis.call('ZCARD', keys.leases)
  end
  return is_backlogged and deliveries <= 1 and '1' or '-1'
end

-- A message that another client has taken off the processing list is that client's now.
function list.finish(id, destination, deliveries)
  local body, from = redis.call('HGET', keys.records, body_field(id)), direction(deliveries)
  if not body then
    return
  end
  if destination and redis.call('LPOS', keys.processing, body, 'RANK', from) then
    redis.call('LPUSH', destination, body)
  end
  redis.call('LREM', keys.processing, from, body)
end

function list.forget(ids)
  local fields = {}
  for index, id in ipairs(ids) do
    fields[2 * index - 1], fields[2 * index] = id, body_field(id)
  end
  redis.call('HDEL', keys.records, unpack(fields))
end

function list.position()
  return ''
end

-- Returns the size of the message that it moved, or nothing.
function list.redrive()
  local body = redis.call('LMOVE', keys.error, keys.source, 'RIGHT', 'LEFT')
  return body and #body
end

return list
