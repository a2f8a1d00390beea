-- What each host's processors do, all taken together.
CREATE TABLE host_cpu (
  host             TEXT,      -- The node's name.
  time             TIMESTAMP, -- When it was measured.
  busy_percent     DOUBLE,    -- Percent of their time that was neither idle nor waiting for I/O.
  user_percent     DOUBLE,    -- Percent in programs, niced or not.
  system_percent   DOUBLE,    -- Percent in the kernel and its interrupts.
  iowait_percent   DOUBLE,    -- Percent idle with I/O under way.
  steal_percent    DOUBLE,    -- Percent that a hypervisor gave to others.
  interval_seconds DOUBLE,    -- Seconds that the rates cover: since an earlier reading, or else since boot.
  user_seconds     DOUBLE,    -- Seconds in programs since boot.
  system_seconds   DOUBLE,    -- Seconds in the kernel since boot.
  iowait_seconds   DOUBLE,    -- Seconds idle with I/O under way since boot.
  steal_seconds    DOUBLE,    -- Seconds given to others since boot.
  idle_seconds     DOUBLE     -- Seconds otherwise idle since boot.
) WITH (measured = true, host = host, time = time, history = '7 days');

GRANT SELECT ON host_cpu TO PUBLIC;
