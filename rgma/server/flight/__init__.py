"""Arrow Flight SQL. Import it only when asked for: gRPC is large.

It is served by grpcio, on the node's event loop. pyarrow.flight would unpack a caller's batches before
any limit could see them, and can neither bound a message, renew a certificate nor end a stalled call.
"""

import os

# These are read as gRPC loads. The node forks only to start programs, and reports errors itself.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
