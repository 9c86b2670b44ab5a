-- One exchange is one script: this file, then the others in the order of exchange.lua. Redis does not roll back a
-- script that fails, so every guard is judged before the first write.
--
-- A Lua number holds 53 bits. Stamps, ranks and instants therefore travel as 8 big-endian bytes, which also sort.

local META = '$ns:meta'
local SENDERS = '$ns:senders'
local JOBS = '$ns:jobs'
local BODIES = '$ns:bodies'
local LANE = '$ns:lane:'
local LANES = '$ns:lanes'
local PRUNABLE = '$ns:prunable'
local COUNTS = '$ns:counts'
local TAGS = '$ns:tags'
local TASK = '$ns:task:'
local WATCHED = '$ns:watched'
local RECORDS = '$ns:records'
local RECORD_KEYS = '$ns:record-keys'
local EXPIRIES = '$ns:expiries'
local INBOX = '$ns:inbox:'
local INBOXES = '$ns:inboxes'
local MESSAGES = '$ns:messages'
local KEEPERS = '$ns:keepers:'
local HOLDS = '$ns:holds'

local NEVER = 9007199254740991
local ABSENT = '\0\0\0\0\0\0\0\0'

local call, sub, min, unpack = redis.call, string.sub, math.min, unpack
local encode, decode = struct.pack, struct.unpack

local sender, sequence, now, prune, wake, job_ids, record_keys, shapes, claim, reads, budget, announce =
  cmsgpack.unpack(ARGV[1])
local stamp, claim_stamp = decode('c8c8', ARGV[2])
local job_writes, record_writes, message_writes = ARGV[2], ARGV[3], ARGV[4]
local FIRST_DATUM = 5 -- from here on, the jobs' notes and bodies
local server_is_full = KEYS[3] ~= nil

local receipt_field = 'sender:' .. sender
local meta = call('HMGET', META, 'format', receipt_field)
local format, receipt = meta[1], meta[2]
if format ~= '$format' and format and tonumber(format) > $format then
  return redis.error_reply('FORMAT ' .. format)
end
local last_sequence = receipt and decode('>d', receipt)
local fresh = not receipt or sequence > last_sequence
if fresh and server_is_full then
  return redis.error_reply('OOM and this exchange has no receipt')
end

if not now then
  local time = call('TIME')
  now = time[1] * 1000000 + time[2]
end

local refused, refusals, pruned, next_due = {}, {}, 0, NEVER
local claimed, inboxes, answers, promoted = false, false, false, false

-- Redis makes a script's functions and tables anew on every run, and a lone enqueue feels each one. So each part of the
-- script keeps its own inside its `if`, and `{ nil, nil }` is a list with room for one job.

-- These two split a variadic command, because `unpack` fails near 8,000 values.
local function write_many(command, key, values)
  local count = #values
  for first = 1, count, 4000 do
    call(command, key, unpack(values, first, count - first < 4000 and count or first + 3999))
  end
end

local function read_many(command, key, values)
  local count = #values
  local found = count > 0 and call(command, key, unpack(values, 1, count < 4000 and count or 4000)) or {}
  for first = 4001, count, 4000 do
    for i, value in ipairs(call(command, key, unpack(values, first, min(first + 3999, count)))) do
      found[first + i - 1] = value
    end
  end
  return found
end

local function resolve(when)
  local offset = decode('>i8', when)
  return offset > 0 and when or encode('>i8', min(now - offset, NEVER))
end
