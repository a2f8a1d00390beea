"""R-GMA 6's HTTP/XML protocol, as an adapter over the engine. The old contract stays in here."""
