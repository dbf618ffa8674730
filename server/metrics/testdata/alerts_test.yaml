# Two hours of a well appliance and of a sick one. Each alert must fire for the second alone.
rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="stowage",instance="well"}', values: 1x120 }
      - { series: 'up{job="stowage",instance="sick"}', values: 0x120 }
      - { series: 'stowage_service_up{instance="well",service="smb"}', values: 1x120 }
      - { series: 'stowage_service_up{instance="sick",service="smb"}', values: 0x120 }
      - { series: 'stowage_data_directory_writable{instance="well"}', values: 1x120 }
      - { series: 'stowage_data_directory_writable{instance="sick"}', values: 0x120 }
      - { series: 'stowage_pool_online{instance="well",pool="a"}', values: 1x120 }
      - { series: 'stowage_pool_online{instance="sick",pool="a"}', values: 0x120 }
      - { series: 'stowage_pool_used_bytes{instance="well",pool="a"}', values: 79x120 }
      - { series: 'stowage_pool_free_bytes{instance="well",pool="a"}', values: 21x120 }
      - { series: 'stowage_pool_used_bytes{instance="sick",pool="b"}', values: 77x120 }
      - { series: 'stowage_pool_free_bytes{instance="sick",pool="b"}', values: 19x120 }
      - { series: 'stowage_pool_used_bytes{instance="sick",pool="c"}', values: 86x120 }
      - { series: 'stowage_pool_free_bytes{instance="sick",pool="c"}', values: 9x120 }
      - { series: 'stowage_pool_inodes{instance="well",pool="a"}', values: 0x120 }
      - { series: 'stowage_pool_free_inodes{instance="well",pool="a"}', values: 0x120 }
      - { series: 'stowage_pool_inodes{instance="sick",pool="c"}', values: 100x120 }
      - { series: 'stowage_pool_free_inodes{instance="sick",pool="c"}', values: 9x120 }
      - { series: 'stowage_pool_shortfall_bytes{instance="well",pool="a"}', values: 0x120 }
      - { series: 'stowage_pool_shortfall_bytes{instance="sick",pool="c"}', values: 1x120 }
      - { series: 'stowage_pool_shortfall_inodes{instance="well",pool="a"}', values: 0x120 }
      - { series: 'stowage_pool_shortfall_inodes{instance="sick",pool="c"}', values: 1x120 }
      - { series: 'stowage_volume_inode_limit{instance="well",volume="f"}', values: 100x120 }
      - { series: 'stowage_volume_used_inodes{instance="well",volume="f"}', values: 90x120 }
      - { series: 'stowage_volume_inode_limit{instance="sick",volume="v"}', values: 100x120 }
      - { series: 'stowage_volume_used_inodes{instance="sick",volume="v"}', values: 91x120 }
      - { series: 'stowage_volume_info{instance="well",volume="v",type="block"}', values: 1x120 }
      - { series: 'stowage_volume_size_bytes{instance="well",volume="v"}', values: 100x120 }
      - { series: 'stowage_volume_used_bytes{instance="well",volume="v"}', values: 100x120 }
      - { series: 'stowage_volume_info{instance="sick",volume="v",type="file"}', values: 1x120 }
      - { series: 'stowage_volume_size_bytes{instance="sick",volume="v"}', values: 100x120 }
      - { series: 'stowage_volume_used_bytes{instance="sick",volume="v"}', values: 91x120 }
      - { series: 'stowage_volume_errors_total{instance="well",volume="v"}', values: 3x120 }
      - { series: 'stowage_volume_errors_total{instance="sick",volume="v"}', values: 0x115 1x5 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="well",volume="v",op="read",le="1"}', values: 0+100x120 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="well",volume="v",op="read",le="5"}', values: 0+100x120 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="well",volume="v",op="read",le="+Inf"}', values: 0+100x120 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="sick",volume="v",op="read",le="1"}', values: 0+95x120 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="sick",volume="v",op="read",le="5"}', values: 0+100x120 }
      - { series: 'stowage_volume_operation_duration_seconds_bucket{instance="sick",volume="v",op="read",le="+Inf"}', values: 0+100x120 }
      - { series: 'stowage_concerns{instance="well",severity="warning"}', values: 1x120 }
      - { series: 'stowage_concerns{instance="sick",severity="error"}', values: 1x120 }
      - { series: 'stowage_certificate_expiry_timestamp_seconds{instance="well"}', values: 2000000x120 }
      - { series: 'stowage_certificate_expiry_timestamp_seconds{instance="sick"}', values: 1000000x120 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples:
          - { labels: '{alertname="StowageDown",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageServiceDown",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageDataDirectoryStuck",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolOffline",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolFilling",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolInodesLow",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolOvercommitted",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolAlmostFull",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageVolumeAlmostFull",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowagePoolInodesOvercommitted",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageVolumeInodesLow",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageVolumeErrors",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageVolumeSlow",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageNeedsAttention",instance="sick"}', value: 1 }
          - { labels: '{alertname="StowageCertificateEnding",instance="sick"}', value: 1 }
