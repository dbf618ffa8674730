# Prometheus alert rules for Stowage. StowageDown expects the scrape job to be named stowage.
groups:
  - name: stowage
    rules:
      - alert: StowageDown
        expr: up{job="stowage"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Stowage at {{ $labels.instance }} does not answer, so its clients may be waiting."
          action: Run `systemctl status stowage` and `stowage doctor` on it.

      - alert: StowageServiceDown
        expr: stowage_service_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Stowage at {{ $labels.instance }} is not serving {{ $labels.service }}."
          action: "`stowage doctor` says why."

      - alert: StowageDataDirectoryStuck
        expr: stowage_data_directory_writable == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Stowage at {{ $labels.instance }} cannot write to its data directory, so changes wait or fail."
          action: Check its disk, and whether its filesystem is frozen.

      - alert: StowageNoStandby
        expr: stowage_standbys_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No standby is ready to take over from Stowage at {{ $labels.instance }}."
          action: Run `stowage doctor`. A host that was fenced stays off until you power it on.

      - alert: StowagePoolOffline
        expr: stowage_pool_online == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} is offline, and its volumes with it."
          action: "`stowage pool show {{ $labels.pool }}` says why."

      - alert: StowagePoolFilling
        expr: stowage_pool_free_bytes / (stowage_pool_used_bytes + stowage_pool_free_bytes) < 0.2 >= 0.1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} has {{ $value | humanizePercentage }} left."
          action: Grow it, or delete snapshots and purge the trash.

      - alert: StowagePoolInodesLow
        expr: stowage_pool_free_inodes / stowage_pool_inodes < 0.1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} has {{ $value | humanizePercentage }} of its inodes left."
          action: Grow it, or delete files and snapshots and purge the trash.

      - alert: StowagePoolOvercommitted
        expr: stowage_pool_shortfall_bytes > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} lacks {{ $value | humanize1024 }}B for every volume to be filled."
          action: Remove other programs' files from its filesystem, delete snapshots or volumes, or grow it.

      - alert: StowagePoolInodesOvercommitted
        expr: stowage_pool_shortfall_inodes > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pool {{ $labels.pool }} lacks {{ $value }} inodes for every file volume to reach its limit."
          action: Remove other programs' files from its filesystem, delete snapshots, or lower volumes' inode limits.

      - alert: StowagePoolAlmostFull
        expr: stowage_pool_free_bytes / (stowage_pool_used_bytes + stowage_pool_free_bytes) < 0.1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Pool {{ $labels.pool }} has {{ $value | humanizePercentage }} left. When it is full, writes fail."
          action: Grow it, or delete snapshots and purge the trash.

      # A disk's allocated space says nothing about the filesystem on it, so this watches only file volumes.
      - alert: StowageVolumeAlmostFull
        expr: stowage_volume_used_bytes / stowage_volume_size_bytes > 0.9 and on (instance, volume) stowage_volume_info{type="file"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Volume {{ $labels.volume }} is {{ $value | humanizePercentage }} full."
          action: Grow it with `stowage volume resize`, or through its claim.

      - alert: StowageVolumeInodesLow
        expr: stowage_volume_used_inodes / stowage_volume_inode_limit > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Volume {{ $labels.volume }} has used {{ $value | humanizePercentage }} of its inodes."
          action: Delete files, or raise its limit with `stowage volume set --inodes`.

      - alert: StowageVolumeErrors
        expr: increase(stowage_volume_errors_total[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The storage under volume {{ $labels.volume }} has failed requests."
          action: See `stowage events --severity warning` and the kernel's log.

      - alert: StowageVolumeFaulted
        expr: stowage_volume_faulted == 1
        labels: { severity: critical }
        annotations:
          summary: "Disk {{ $labels.volume }} may have lost acknowledged writes, so its initiators get I/O errors."
          action: On each client, unmount the disk, log out, log in again and check the filesystem.

      - alert: StowageVolumeSlow
        expr: histogram_quantile(0.99, sum by (instance, volume, le) (rate(stowage_volume_operation_duration_seconds_bucket{op=~"read|write"}[5m]))) > 1 unless on (instance, volume) rate(stowage_volume_throttled_seconds_total[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the reads and writes of volume {{ $labels.volume }} take more than a second."
          action: See who is busy with `stowage top`.

      - alert: StowageScheduleFailed
        expr: stowage_schedule_failed == 1 unless stowage_schedule_paused == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The last run of schedule {{ $labels.schedule }} failed."
          action: "`stowage schedule show NAME` gives the cause."

      - alert: StowageScheduleOverdue
        expr: stowage_schedule_overdue == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A run of schedule {{ $labels.schedule }} is overdue."
          action: See what it waits for with `stowage job list --active`.

      - alert: StowageReplicationOverdue
        expr: stowage_replication_overdue == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica of volume {{ $labels.volume }} is more than two intervals behind."
          action: "`stowage replication list` on its source gives the lag and the cause."

      - alert: StowageReplicationFailing
        expr: stowage_replication_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The replication of volume {{ $labels.volume }} keeps failing."
          action: "`stowage replication list` gives the cause."

      - alert: StowageReplicationUnconfirmed
        expr: stowage_replication_unconfirmed == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Volume {{ $labels.volume }} is not served, because its peer has not answered since the start."
          action: "Bring the peer back. If it has not promoted its replica, run `stowage volume promote NAME --force`."

      - alert: StowageMoveOrTransferFailed
        # A counter can appear with its first failure, and increase() would miss that.
        expr: |
          stowage_jobs_ended_total{kind=~"move|drain|import|export",state="failed"} > 0
            unless stowage_jobs_ended_total == stowage_jobs_ended_total offset 15m
        labels: { severity: warning }
        annotations:
          summary: "A job of the kind {{ $labels.kind }} has failed."
          action: "`stowage job list` gives the cause."

      - alert: StowageDenyPending
        expr: stowage_pending_grant_changes > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A deny at {{ $labels.instance }} is enforced for new requests, but has not been finished."
          action: Find it with `stowage volume list` or `stowage group list`, and check that volume's pool.

      - alert: StowageBackupFailing
        expr: stowage_backup_failing == 1
        labels: { severity: warning }
        annotations:
          summary: "The last backup of volume {{ $labels.volume }} to {{ $labels.target }} failed."
          action: "`stowage doctor` says why."

      - alert: StowageBackupOld
        expr: time() - max by (instance, volume) (stowage_backup_last_success_timestamp_seconds) > 8 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The newest backup of volume {{ $labels.volume }} is more than eight days old."
          action: See `stowage schedule list`, or back it up with `stowage backup create`.

      - alert: StowageBackupTargetUnhealthy
        expr: stowage_backup_target_healthy == 0
        labels: { severity: critical }
        annotations:
          summary: "Backup target {{ $labels.target }} is unreachable or damaged, or cannot be pruned."
          action: "`stowage backup target list` says why."

      - alert: StowageReceiverFailing
        expr: stowage_receiver_failing == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Receiver {{ $labels.receiver }} is not being told of events."
          action: "`stowage notify list` says why."

      - alert: StowageNeedsAttention
        expr: stowage_concerns{severity="error"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Stowage at {{ $labels.instance }} reports a fault."
          action: The overview in the web UI names it.

      - alert: StowageCertificateEnding
        expr: stowage_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The API's certificate at {{ $labels.instance }} expires within two weeks."
          action: Replace the files of --tls-cert and --tls-key, or see `stowage events` for why the renewal fails.

      - alert: StowageTokenExpiring
        expr: stowage_token_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Token {{ $labels.token }} expires within a week, or has expired."
          action: Give its user a new one, and remove the old one with `stowage token revoke`.
