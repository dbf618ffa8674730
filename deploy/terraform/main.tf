locals {
  driver   = "csi.stowage.dev"
  is_new   = var.existing_volume == null
  is_disk  = var.protocol == "iscsi"
  protocol = var.protocol == "nfs" ? "nfs4" : var.protocol # As the appliance names it.
  class    = coalesce(var.storage_class, "stowage-${var.name}")
  modes    = [local.is_disk ? "ReadWriteOnce" : "ReadWriteMany"]

  volume_id  = local.is_new ? stowage_volume.new[0].id : data.stowage_volume.existing[0].id
  size_bytes = local.is_new ? stowage_volume.new[0].size_bytes : data.stowage_volume.existing[0].size_bytes
}

resource "stowage_volume" "new" {
  count     = local.is_new ? 1 : 0
  name      = var.name
  type      = local.is_disk ? "block" : "file"
  size      = coalesce(var.size, "no size was given")
  pool      = var.pool
  protocols = [local.protocol]
  chap      = local.is_disk
  labels = {
    "${local.driver}/claim"     = var.name
    "${local.driver}/namespace" = var.namespace
  }

  lifecycle {
    precondition {
      condition     = var.size != null
      error_message = "Give a size for a new volume, or name an existing_volume."
    }
  }
}

data "stowage_volume" "existing" {
  count = local.is_new ? 0 : 1
  name  = var.existing_volume

  lifecycle {
    postcondition {
      condition     = contains(self.protocols, local.protocol)
      error_message = "The volume is served over ${join(", ", self.protocols)}. Set protocol to match."
    }
  }
}

resource "kubernetes_csi_driver_v1" "stowage" {
  count = var.create_csi_driver ? 1 : 0
  metadata {
    name = local.driver
  }
  spec {
    attach_required        = true # Attaching grants the node, and detaching fences it.
    volume_lifecycle_modes = ["Persistent"]
  }
}

resource "kubernetes_storage_class_v1" "this" {
  count = var.create_storage_class ? 1 : 0
  metadata {
    name = local.class
  }
  storage_provisioner    = local.driver
  allow_volume_expansion = true
  parameters = merge(
    { protocol = var.protocol },
    var.pool == null ? {} : { pool = var.pool },
    local.is_disk ? { "csi.storage.k8s.io/fstype" = var.fs_type } : {},
  )
}

resource "kubernetes_persistent_volume_v1" "this" {
  metadata {
    name = "stowage-${local.volume_id}"
  }
  spec {
    capacity           = { storage = local.size_bytes }
    access_modes       = local.modes
    storage_class_name = local.class
    # The cluster must never delete the volume: either Terraform owns it, or it existed before.
    persistent_volume_reclaim_policy = "Retain"
    claim_ref {
      name      = var.name
      namespace = var.namespace
    }
    persistent_volume_source {
      csi {
        driver            = local.driver
        volume_handle     = local.volume_id
        fs_type           = local.is_disk ? var.fs_type : null
        volume_attributes = { protocol = var.protocol }
      }
    }
  }

  lifecycle {
    # The CSI resizer updates the capacity when the claim grows. If Terraform raised it first, the resizer would
    # have nothing to do, and the filesystem would not grow.
    ignore_changes = [spec[0].capacity]
  }
}

resource "kubernetes_persistent_volume_claim_v1" "this" {
  metadata {
    name      = var.name
    namespace = var.namespace
  }
  spec {
    access_modes       = local.modes
    storage_class_name = local.class
    volume_name        = kubernetes_persistent_volume_v1.this.metadata[0].name
    resources {
      requests = { storage = local.size_bytes }
    }
  }
  depends_on = [kubernetes_storage_class_v1.this]
}
