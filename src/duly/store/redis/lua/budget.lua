-- Reads no more than fits the exchange's budget of bytes.

local read_within, notes_start, job_size
if claim or reads or prune > 0 then
  -- Reads the fields of a hash in order, until their sizes have spent `left`. Returns the values and what is left.
  -- Redis cannot tell the sizes of many values at once, so they come in steps, which grow while the values are small.
  function read_within(key, fields, left, size_of)
    local found, count, step = {}, 0, 4
    while count < #fields and left > 0 do
      local values, before = call('HMGET', key, unpack(fields, count + 1, min(count + step, #fields))), left
      for i = 1, #values do
        local value = values[i]
        count = count + 1
        if value then
          local size, kept = size_of(value)
          value, left = kept or value, left - size
        end
        found[count] = value
        if left <= 0 then
          break
        end
      end
      step = min(4 * step, 128, math.ceil(step * left / (before - left + 1)))
    end
    return found, left
  end

  -- Where a row's notes begin, and the size of its body.
  function notes_start(row)
    local _, _, _, size, at = decode('>sssI', row, 9)
    return at + 16, size
  end

  function job_size(row)
    local start, size = notes_start(row)
    return #row + 1 - start + size
  end
end
