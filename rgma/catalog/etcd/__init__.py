"""The catalog in etcd, where several keepers share it. Only `address` may be imported without the extra."""
