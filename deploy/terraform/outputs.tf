output "claim" {
  description = "The claim's name, for a pod's volume."
  value       = kubernetes_persistent_volume_claim_v1.this.metadata[0].name
}

output "storage_class" {
  description = "The class's name, for further claims."
  value       = local.class
}

output "volume_id" {
  description = "The volume's ID on the appliance."
  value       = local.volume_id
}
