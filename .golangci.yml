version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - lll
    - misspell
    - nolintlint
    - unconvert
  settings:
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      ignore-rules: [exportfs]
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
          allow: [stowage.dev/stowage/store, stowage.dev/stowage/gateway/access, stowage.dev/stowage/gateway/throttle]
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
          files:
            - "${config-path}/server/{auth,capacity,catalog,events,exports,grants,jobs,nodes,pools,reconcile}/**"
            - "${config-path}/server/{record,recovery,report,snapshots,space,usage,volumes}/**"
            - "!$test"
          deny:
            - { pkg: stowage.dev/stowage/server/storage, desc: "storage assembles these packages" }
            - { pkg: stowage.dev/stowage/server/rest, desc: "the API is built on these packages" }
            - { pkg: stowage.dev/stowage/web, desc: "the web UI is built on these packages" }
            - { pkg: stowage.dev/stowage/server/groups, desc: "a feature uses volumes, and never the reverse" }
            - { pkg: stowage.dev/stowage/server/users, desc: "a feature uses volumes, and never the reverse" }
            - { pkg: stowage.dev/stowage/server/schedule, desc: "a feature uses volumes, and never the reverse" }
            - { pkg: stowage.dev/stowage/server/standby, desc: "server starts these packages once it is active" }
            - { pkg: stowage.dev/stowage/server/replicate, desc: "a feature uses volumes, and never the reverse" }
            - { pkg: stowage.dev/stowage/server/backup, desc: "a feature uses volumes, and never the reverse" }
        independent:
          files: ["${config-path}/server/{capacity,jobs,nodes,pools}/**", "!$test"]
          deny:
            - { pkg: stowage.dev/stowage/server/catalog, desc: "these packages know nothing of volumes" }
            - { pkg: stowage.dev/stowage/server/record, desc: "these packages know nothing of volumes" }
        edges:
          files: ["${config-path}/server/*/**", "${config-path}/web/**", "!**/servertest/**", "!$test"]
          deny:
            - { pkg: stowage.dev/stowage/server$, desc: "server wires the rest together" }
            - { pkg: stowage.dev/stowage/cmd, desc: "nothing imports a command" }
        clients:
          files: ["${config-path}/server/csi/**", "${config-path}/cmd/terraform-provider-stowage/**", "!$test"]
          list-mode: lax
          allow: [stowage.dev/stowage/api, stowage.dev/stowage/server/csi, stowage.dev/stowage/server/yamlerror]
          deny: [{ pkg: stowage.dev/stowage, desc: "reach an appliance through api/client alone" }]
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]
