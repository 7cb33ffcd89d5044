//! Running all the rounds of a small loop in one *persistent* kernel, which is a single block.
//!
//! A round then costs a few barriers instead of a launch for each node. With a barrier after each
//! member, threads may use what others wrote, so no slice has to be owned.

use millstream_ir::fusion::{Recipe, Repeat};
use millstream_ir::{Geometry, Param, Scalar, abi, limits};

use super::group::{Group, GroupSlice};
use super::member::{ElementTypes, FusionMember};
use super::{Lifetimes, launch_recipe, recipe};
use crate::Device;
use crate::graph::Node;
use crate::program::Shape;
use crate::schedule::{Access, Action};

/// The most rounds that a persistent kernel may have on the CPU. Its one block keeps a worker thread
/// until it ends, where a loop of nodes lets other streams have that thread between rounds.
const MOST_ROUNDS_ON_A_WORKER: u64 = 1024;

/// The launch that runs `body` once, and again while `flag` is not 0, `limit` times at most. Its
/// failed checks are those of the body's last node. This starts to compile it.
pub(in crate::graph) fn launch(
    device: &Device,
    body: &[Node],
    flag: Access,
    limit: u64,
) -> Option<Action> {
    let no_temporaries = Lifetimes::default();
    let may_persist =
        device.driver().info().capabilities.hardware_graphs || limit <= MOST_ROUNDS_ON_A_WORKER;
    let group = (device.fuses() && may_persist).then(|| group(body, &no_temporaries))??;
    let holds_flag = |GroupSlice { access, param, .. }: &GroupSlice| {
        matches!(param, Param::Slice { ty: Scalar::U32, .. })
            && access.memory == flag.memory
            && access.range().contains(&flag.start)
    };
    let flag_slice = group.totals.slices.iter().position(holds_flag)?;
    let flag_index = (flag.start - group.totals.slices[flag_slice].access.start) / 4;

    // With every slice in memory, the group's slices are the first parameters.
    let (mut recipe, mut words, _) = recipe::write_unrouted(&group);
    let scalars = recipe.params.len() as u32;
    recipe.params.extend([Param::Scalar(Scalar::U64); 2]);
    words.extend([flag_index, limit]);
    words[abi::SIZE] = 1;
    let repeat = Repeat { flag_slice: flag_slice as u32, flag_index: scalars, limit: scalars + 1 };
    let recipe = Recipe { name: format!("while {}", recipe.name), repeat: Some(repeat), ..recipe };

    let programs = device.programs();
    let shape = Shape::Grid([group.threads[0] as u32, 1, 1], Geometry::Grid);
    launch_recipe(programs, programs.intern(recipe), shape, words)
}

/// The body as a group with the threads of a block, if it is small and its failures stay exact.
///
/// The other threads of a block may go on for some rounds after one has failed. So only the last member
/// may fail, and then it must write, and so mark, all that the body writes.
fn group<'a>(body: &[Node], lifetimes: &'a Lifetimes) -> Option<Group<'a>> {
    let (types, last) = (ElementTypes::of(body), body.last()?);
    let mut group = Group::new(lifetimes);
    for (index, node) in body.iter().enumerate() {
        let member = FusionMember::of(node, index, &types)?;
        let [threads @ ..=limits::BLOCK_THREADS, 1, 1] = member.threads else { return None };
        if group.fallible.is_some() {
            return None;
        }
        group.totals = group.totals.with(&member)?;
        group.threads[0] = group.threads[0].max(threads.next_power_of_two());
        group.fallible = member.footprint.may_fail.then_some(index);
        group.members.push(member);
    }
    let marks_all =
        group.totals.written().all(|slice| last.writes().any(|access| slice.is(access)));
    (group.fallible.is_none() || marks_all).then_some(group)
}
