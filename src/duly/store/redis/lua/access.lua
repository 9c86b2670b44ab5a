#!lua flags=allow-oom
-- Lists what the user's ACL forbids, because an exchange that met a refusal halfway would not be rolled back.
-- Since this script does not promise to write nothing, a replica refuses it.

local key = KEYS[1]
local needs = {
  { 'TIME' },
  { 'SPUBLISH', ARGV[1], '' },
  { 'EVALSHA', '', '1', key },
  { 'EXISTS', key },
  { 'DEL', key },
  { 'HGET', key, '' },
  { 'HMGET', key, '' },
  { 'HGETALL', key },
  { 'HSCAN', key, '0' },
  { 'HSET', key, '', '' },
  { 'HINCRBY', key, '', '1' },
  { 'HDEL', key, '' },
  { 'SADD', key, '' },
  { 'SCARD', key },
  { 'SREM', key, '' },
  { 'SMEMBERS', key },
  { 'SMISMEMBER', key, '' },
  { 'ZADD', key, '0', '' },
  { 'ZCARD', key },
  { 'ZREM', key, '' },
  { 'ZMSCORE', key, '' },
  { 'ZRANGE', key, '0', '0' },
  { 'ZREMRANGEBYRANK', key, '0', '0' },
  { 'ZUNIONSTORE', key, '1', key },
}
local forbidden = {}
for _, command in ipairs(needs) do
  if not redis.acl_check_cmd(unpack(command)) then
    forbidden[#forbidden + 1] = command[1]
  end
end
return forbidden
