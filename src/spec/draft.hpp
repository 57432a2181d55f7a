#pragma once

#include "spec/cloud.hpp"

namespace oarlock {

/// A role before the job's own resources fill in what it leaves open.
struct DraftRole {
  std::string name;
  int count = 0;
  std::optional<double> cpus;
  std::optional<uint64_t> memory;
  std::optional<double> gpus;
};

/// A job while its options are being applied.
struct Draft {
  MachineFacts machine;
  JobSpec spec;
  Resources resources;
  std::vector<DraftRole> roles;
  bool names_roles = false;
  bool chose_gpus = false;
  CloudDraft cloud;
  std::string lead_name;
  std::string endpoint;
  bool static_rendezvous = true;
  bool standalone = false;

  /// Adds the role if it is new.
  DraftRole& role(const std::string& name);
  /// NAME=COUNT[,cpus=C][,memory=M][,gpus=G], or torchrun's bare label.
  void add_role(const std::string& text);
  JobSpec finish();
};

}  // namespace oarlock
