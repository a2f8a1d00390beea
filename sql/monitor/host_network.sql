-- Each network interface. Its counts are since it was made.
CREATE TABLE host_network (
  host                      TEXT,      -- The node's name.
  time                      TIMESTAMP, -- When it was measured.
  interface                 TEXT,      -- Its name.
  received_bytes_per_second DOUBLE,    -- Bytes a second.
  sent_bytes_per_second     DOUBLE,    -- Bytes a second.
  interval_seconds          DOUBLE,    -- Seconds that the rates cover: since an earlier reading, or else since boot.
  received_bytes            BIGINT,    -- Bytes.
  sent_bytes                BIGINT,    -- Bytes.
  received_packets          BIGINT,    -- Count of packets.
  sent_packets              BIGINT,    -- Count of packets.
  errors                    BIGINT,    -- Count of faulty packets, both ways.
  drops                     BIGINT     -- Count of dropped packets, both ways.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_network TO PUBLIC;
