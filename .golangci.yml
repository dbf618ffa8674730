version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - misspell
    - nolintlint
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # Imports point one way (docs/contributing/design.md). Each rule lists what a layer may import of the project.
    depguard:
      rules:
        api:
          files: ["${config-path}/api/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/api]
          deny: &upward [{ pkg: stowage.dev/stowage, desc: "imports point one way: see docs/contributing/design.md" }]
        store:
          files: ["${config-path}/store/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/store]
          deny: *upward
        access:
          files: ["${config-path}/gateway/access/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/store, stowage.dev/stowage/gateway/access]
          deny: *upward
        gateways:
          files: ["${config-path}/gateway/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/store, stowage.dev/stowage/gateway]
          deny: *upward
        data-path:
          files: ["${config-path}/gateway/**", "${config-path}/store/{disk,tree,pool}/**", "!$test"]
          deny: [{ pkg: stowage.dev/stowage/store/inventory, desc: "no read or write of a volume touches SQLite" }]
        lifecycle:
          files: ["${config-path}/server/{volumes,auth,events}/**", "!$test"]
          list-mode: lax
          allow:
            - stowage.dev/stowage/api$
            - stowage.dev/stowage/store
            - stowage.dev/stowage/gateway
            - stowage.dev/stowage/server/auth
            - stowage.dev/stowage/server/events
            - stowage.dev/stowage/server/volumes
          deny: *upward
        edges:
          files: ["${config-path}/server/*/**", "${config-path}/web/**", "!**/servertest/**", "!$test"]
          deny:
            - { pkg: stowage.dev/stowage/server$, desc: "server wires the rest together" }
            - { pkg: stowage.dev/stowage/cmd, desc: "nothing imports a command" }
        clients:
          files: ["${config-path}/server/csi/**", "${config-path}/cmd/terraform-provider-stowage/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/api, stowage.dev/stowage/server/csi]
          deny: [{ pkg: stowage.dev/stowage, desc: "reach an appliance through api/client alone" }]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
