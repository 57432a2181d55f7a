#pragma once

#include "wire/host_messages.hpp"

// What the Ray engine and its shim in the Python package say to each other.
namespace oarlock::wire {

/// Amounts by Ray's names for them.
using Bundle = std::map<std::string, double>;

/// Replaces any earlier placement group. What the shim says next carries the same round.
struct PlaceGroup {
  int round = 0;
  std::string address;
  std::vector<Bundle> bundles;
  bool spread = false;
  OARLOCK_MESSAGE("place_group", round, address, bundles, spread)
};

/// One order for each node of GroupPlaced.
struct StartHosts {
  std::vector<JoinOrder> orders;
  OARLOCK_MESSAGE("start_hosts", orders)
};

using ToRay = std::variant<PlaceGroup, StartHosts>;

/// Repeated while the group waits.
struct GroupPending {
  int round = 0;
  /// What each live node has in all.
  std::vector<Bundle> nodes;
  Bundle free;
  OARLOCK_MESSAGE("group_pending", round, nodes, free)
};

struct PlacedBundle {
  int index = 0;
  std::vector<std::string> gpus;
  OARLOCK_FIELDS(index, gpus)
};

struct PlacedNode {
  std::string address;
  std::vector<PlacedBundle> bundles;
  OARLOCK_FIELDS(address, bundles)
};

struct GroupPlaced {
  int round = 0;
  std::vector<PlacedNode> nodes;
  OARLOCK_MESSAGE("group_placed", round, nodes)
};

struct RayFailed {
  int round = 0;
  std::string reason;
  /// False if a node died, so that another placement may do better.
  bool lasting = true;
  /// False if a host merely left, which its own link tells too.
  bool is_rays_word = true;
  OARLOCK_MESSAGE("ray_failed", round, reason, lasting, is_rays_word)
};

/// A node that holds a part of the group is being drained.
struct NodeDraining {
  int round = 0;
  std::string address;
  OARLOCK_MESSAGE("node_draining", round, address)
};

using FromRay = std::variant<GroupPending, GroupPlaced, RayFailed, NodeDraining>;

}  // namespace oarlock::wire
