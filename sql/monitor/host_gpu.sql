-- Each NVIDIA GPU. What a model does not report is NULL.
CREATE TABLE host_gpu (
  host                TEXT,      -- The node's name.
  time                TIMESTAMP, -- When it was measured.
  gpu                 INTEGER,   -- Its number, as nvidia-smi has it.
  uuid                TEXT,      -- Its unique id.
  model               TEXT,      -- Its product name.
  busy_percent        DOUBLE,    -- Percent of the driver's last sample period in which a kernel ran.
  total_bytes         BIGINT,    -- Bytes of memory.
  used_bytes          BIGINT,    -- Bytes of it in use.
  temperature_celsius DOUBLE,    -- Degrees Celsius.
  power_watts         DOUBLE     -- Watts.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_gpu TO PUBLIC;
