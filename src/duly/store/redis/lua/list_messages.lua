-- Part of reads.lua: the messages of every keeper.

-- The index of the first message of an inbox that is past this one, which may be gone.
local function index_past(inbox, due, id)
  local low, high = 0, call('ZCARD', inbox)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local found = call('ZRANGE', inbox, middle, middle, 'WITHSCORES')
    local found_due = tonumber(found[2])
    if found_due > due or (found_due == due and decode('>i8', found[1]) > id) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

function read.messages(limit, last_key, due, id)
  local messages = {}
  for _, name in ipairs(range(INBOXES, '[' .. last_key, '', limit + 1)) do
    if #messages == limit or is_cut then
      break
    end
    local key, kind = string.match(name, '^(.-)\1(.*)$')
    local first = key == last_key and index_past(INBOX .. key, due, id) or 0
    local scored = call('ZRANGE', INBOX .. key, first, first + limit - #messages - 1, 'WITHSCORES')
    local fields = {}
    for i = 1, #scored, 2 do
      fields[#fields + 1] = scored[i] .. key
    end
    for i, body in ipairs(take(MESSAGES, fields, string.len)) do
      messages[#messages + 1] = { kind, key, scored[2 * i - 1], tonumber(scored[2 * i]), body }
    end
  end
  return messages
end
