"""Suites, record protection, key schedules, key exchange and signatures."""
