-- Who holds which message, and until when.
--
--   records  a hash from a message's id to "DELIVERIES TOKEN". A receipt is "ID.TOKEN", and a token
--            that starts with `!` has been used up.
--   leases   a sorted set of the receipts that are out, by the time at which each runs out.
--   waiting  a sorted set of the ids that are to be delivered again, by the time from which.

local keys = queue.keys
local leases = { dead_letters = 0 }

function leases.prepare()
  queue.expect({ 'source', 'processing', 'records', 'leases', 'waiting' })
  messages.prepare()
end

function leases.split(receipt)
  return string.match(receipt, '^(.*)%.(.*)$')
end

function leases.read(id)
  local deliveries, token = string.match(redis.call('HGET', keys.records, id) or '', '^(%d+) (.*)$')
  return tonumber(deliveries), token
end

function leases.write(id, deliveries, token, ...)
  redis.call('HSET', keys.records, id, deliveries .. ' ' .. token, ...)
end

function leases.grant(id, deliveries, token, ...)
  redis.call('ZADD', keys.leases, queue.now + queue.timeout, id .. '.' .. token)
  leases.write(id, deliveries, token, ...)
end

function leases.postpone(id, token, due)
  redis.call('ZADD', keys.waiting, due, id)
  redis.call('ZREM', keys.leases, id .. '.' .. token)
end

function leases.finish(id, deliveries, token, destination)
  messages.finish(id, destination, deliveries)
  messages.forget(id)
  redis.call('ZREM', keys.leases, id .. '.' .. token)
  redis.call('ZREM', keys.waiting, id)
end

-- Follows a delivery that failed at the time `since`. Returns whether there is to be another, which
-- is also so when the error list cannot take the message.
function leases.fail(id, deliveries, token, since)
  local is_spent = keys.error and deliveries >= queue.deliveries
  if is_spent and not queue.attempt(leases.finish, id, deliveries, token, keys.error) then
    leases.dead_letters = leases.dead_letters + 1
    return false
  end
  leases.postpone(id, token, since + queue.delays[math.max(1, math.min(deliveries, #queue.delays))])
  return true
end

return leases
