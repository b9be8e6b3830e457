"""The Lua scripts of the Redis queue. Each has its checks first, since Lua does not roll back.

A script touches only the keys that it is given. Lua would copy and hash a large argument, so those
wait in the keys `staged:1`, `staged:2`, ... instead, which the same transaction sets.

A Redis that is out of memory lets a script go on if its first write is a deletion. So the learner
can always hold its lease and commit, which is what frees the memory.
"""

SHARED_KEYS = "updates", "places", "receipts", "counts"  # the first keys of PUT and COMMIT

PUT = """
local updates, places, receipts, counts, staged, body = unpack(KEYS)
local id, ticket, queued = unpack(ARGV, 1, 3)
local known = redis.call('HGET', receipts, id)
local size = redis.call('STRLEN', staged)
local bytes = size + tonumber(redis.call('HGET', counts, 'bytes') or 0)
if known or redis.call('XLEN', updates) >= tonumber(ARGV[4]) or bytes > tonumber(ARGV[5]) then
  redis.call('DEL', staged)
  return known or 'full'
end
redis.call('RENAME', staged, body)
redis.call('HSET', places, id, redis.call('XADD', updates, '*', 'ticket', ticket))
redis.call('HSET', receipts, id, queued)
redis.call('HINCRBY', counts, 'accepted', 1)
redis.call('HINCRBY', counts, 'queued', 1)
redis.call('HINCRBY', counts, 'bytes', size)
return false
"""
# After the guard come three keys for each written document, then those to delete, then the bodies.
COMMIT = """
local updates, places, receipts, counts, settled, guard = unpack(KEYS, 1, 6)
local plan = cjson.decode(ARGV[1])
if (redis.call('GET', guard) or '0') ~= plan.revision then
  for i = 1, plan.written do redis.call('DEL', KEYS[3 * i + 4]) end
  return 0
end
for i = 1, plan.written do
  local staged, document, revision = unpack(KEYS, 3 * i + 4, 3 * i + 6)
  redis.call('DEL', document)
  if ARGV[i + 1] then redis.call('SET', document, ARGV[i + 1])
  else redis.call('RENAME', staged, document) end
  redis.call('INCR', revision)
end
local bodies = #KEYS - #plan.settle
for i = 3 * plan.written + 7, bodies do redis.call('DEL', KEYS[i]) end
for i, update in ipairs(plan.settle) do
  local body, id, receipt, counter = KEYS[bodies + i], unpack(update)
  local place = redis.call('HGET', places, id)
  if place then
    redis.call('HINCRBY', counts, 'bytes', 0 - redis.call('STRLEN', body))
    redis.call('DEL', body)
    redis.call('XDEL', updates, place)
    redis.call('HDEL', places, id)
    redis.call('HSET', receipts, id, receipt)
    redis.call('HINCRBY', counts, 'queued', -1)
    redis.call('HINCRBY', counts, counter, 1)
    -- Two for one, so that the receipts shrink if their limit has.
    for _ = 1, math.min(2, redis.call('RPUSH', settled, id) - plan.receipts) do
      redis.call('HDEL', receipts, redis.call('LPOP', settled))
    end
  end
end
return 1
"""
LEASE = """
local key, owner, milliseconds = KEYS[1], ARGV[1], ARGV[2]
if ARGV[3] == '0' and (redis.call('GET', key) or owner) ~= owner then return 0 end
redis.call('DEL', key)
if milliseconds ~= '0' then redis.call('SET', key, owner, 'PX', milliseconds) end
return 1
"""
# One that an ACL forbids, or that was renamed, would stop another script halfway. So this tries
# every command on a scratch key. It gives the first that fails, or else marks the queue's format.
REHEARSE = """
local key, format = unpack(KEYS)
redis.call('DEL', key)
for _, steps in ipairs({
  {{'SET', key, 1}, {'GET', key}, {'MGET', key}, {'INCR', key}, {'STRLEN', key}},
  {{'SET', key, 1}, {'RENAME', key, key}, {'EXISTS', key}},
  {{'HSET', key, 1, 1}, {'HGET', key, 1}, {'HMGET', key, 1}, {'HGETALL', key}},
  {{'HINCRBY', key, 1, 1}, {'HDEL', key, 1}},
  {{'XADD', key, 1, 1, 1}, {'XLEN', key}, {'XRANGE', key, '-', '+'}, {'XDEL', key, 1}},
  {{'RPUSH', key, 1}, {'LPOP', key}},
}) do
  for _, step in ipairs(steps) do
    local reply = redis.pcall(unpack(step))
    if type(reply) == 'table' and reply.err then
      redis.call('DEL', key)
      return step[1]..' fails ('..reply.err..')'
    end
  end
  redis.call('DEL', key)
end
redis.call('SET', format, ARGV[1], 'NX')
return false
"""
