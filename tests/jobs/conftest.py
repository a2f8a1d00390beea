from job_users import host, me, public, user

__all__ = ["host", "me", "public", "user"]
