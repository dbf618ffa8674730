terraform {
  required_version = ">= 1.5"
  required_providers {
    kubernetes = {
      source  = "hashicorp/kubernetes"
      version = ">= 2.23"
    }
    stowage = {
      source = "stowage.dev/stowage/stowage"
    }
  }
}
