# Prometheus reads this list again whenever it changes.
- targets:
    - 192.0.2.11:9464
    - 192.0.2.12:9464
    - 192.0.2.13:9464
