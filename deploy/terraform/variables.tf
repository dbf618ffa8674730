variable "name" {
  description = "The name of the claim, and of the volume if it is new."
  type        = string
}

variable "namespace" {
  description = "The claim's namespace."
  type        = string
  default     = "default"
}

variable "protocol" {
  description = "iscsi gives a ReadWriteOnce disk; nfs and smb give a ReadWriteMany directory."
  type        = string
  default     = "iscsi"
  validation {
    condition     = contains(["iscsi", "nfs", "smb"], var.protocol)
    error_message = "Use iscsi, nfs or smb."
  }
}

variable "size" {
  description = "The size of a new volume, such as 10GiB. It can grow."
  type        = string
  default     = null
}

variable "existing_volume" {
  description = "The name or ID of a volume to use instead of a new one. Destroying the module leaves it alone."
  type        = string
  default     = null
}

variable "pool" {
  description = "The pool of a new volume, and of the class. Default: the appliance's."
  type        = string
  default     = null
}

variable "fs_type" {
  description = "The filesystem of a disk that has never been written: ext4 or xfs."
  type        = string
  default     = "ext4"
}

variable "storage_class" {
  description = "The name of the StorageClass. Default: stowage-NAME."
  type        = string
  default     = null
}

variable "create_storage_class" {
  description = "Turn this off to use a class that exists."
  type        = bool
  default     = true
}

variable "create_csi_driver" {
  description = "Create the CSIDriver object. Leave this off with the Helm chart, which creates it too."
  type        = bool
  default     = false
}
