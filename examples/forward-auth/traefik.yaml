# For Traefik's file provider. Start the gate with:
#   limitgate serve policies.json --forward-auth
# Traefik relays a refusal whole. It has no way to give an admitted client the figures.
http:
  middlewares:
    limitgate:
      forwardAuth:
        address: http://127.0.0.1:8080
        # With `true`, a client behind a trusted entry point could name another method or path.
        trustForwardHeader: false
  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [limitgate]
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8000
