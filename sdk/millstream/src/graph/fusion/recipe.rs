//! A group's fused kernel and its arguments: which scalars stay in registers, and which stores go.

use std::fmt::Write;

use millstream_ir::fusion::{Binding, Ingredient, Recipe, Route};
use millstream_ir::{Param, Scalar, abi};
use rustc_hash::FxHashMap;

use super::group::Group;
use super::member::FusionMember;
use crate::call::Words;
use crate::schedule::Access;

/// The recipe of a group's kernel, the words of its launch, and the accesses of its slices.
pub(super) fn write(group: &Group<'_>) -> (Recipe, Words, Vec<Access>) {
    let (routes, needs_memory) = route(group);
    write_with(group, routes, needs_memory)
}

/// Like [`write()`], but no scalar stays in a register: every load and store goes to memory.
pub(super) fn write_unrouted(group: &Group<'_>) -> (Recipe, Words, Vec<Access>) {
    let routes = |member: &FusionMember| vec![Route::Memory; member.footprint.accesses.len()];
    write_with(
        group,
        group.members.iter().map(routes).collect(),
        vec![true; group.totals.slices.len()],
    )
}

fn write_with(
    group: &Group<'_>,
    routes: Vec<Vec<Route>>,
    needs_memory: Vec<bool>,
) -> (Recipe, Words, Vec<Access>) {
    let (mut params, mut words, mut accesses) = (Vec::new(), Words::new(), Vec::new());
    words.extend(group.threads.into_iter().chain([0]));
    let mut add = |param: Param, arguments: &[u64]| {
        params.push(param);
        words.extend_from_slice(arguments);
        params.len() as u32 - 1
    };

    let mut shared = Vec::new();
    for (slice, needs_memory) in group.totals.slices.iter().zip(needs_memory) {
        accesses.extend(needs_memory.then_some(slice.access));
        shared.push(match needs_memory {
            true => Binding::Param(add(slice.param, &slice.words)),
            false => Binding::Length(add(Param::Scalar(Scalar::U64), &slice.words[1..])),
        });
    }
    let (mut ingredients, mut sizes) = (Vec::new(), FxHashMap::default());
    for (member, routes) in group.members.iter().zip(routes) {
        let offsets = abi::offsets(&member.kernel.params);
        let bindings = member.kernel.params.iter().enumerate().map(|(index, &param)| {
            let own = &member.words[offsets[index]..offsets[index + 1]];
            let slice = slice_of(group, member, index as u32);
            slice.map_or_else(|| Binding::Param(add(param, own)), |slice| shared[slice])
        });
        let (bindings, [width, ..]) = (bindings.collect(), member.threads);
        let threads = (member.threads != group.threads).then(|| {
            *sizes.entry(width).or_insert_with(|| add(Param::Scalar(Scalar::U64), &[width]))
        });
        let (kernel, is_checked) = (member.kernel.clone(), member.footprint.may_fail);
        ingredients.push(Ingredient { kernel, bindings, routes, threads, is_checked });
    }
    (Recipe { name: name(&group.members), params, ingredients, repeat: None }, words, accesses)
}

/// The place among the group's slices of a member's parameter, unless that is a scalar or is empty.
fn slice_of(group: &Group<'_>, member: &FusionMember, param: u32) -> Option<usize> {
    let (_, access) = member.slices.iter().find(|(own, _)| *own == param)?;
    group.totals.slices.iter().position(|slice| slice.is(access))
}

/// The route of each member's each access, and whether any goes to each slice's memory.
///
/// From the first access that every thread makes of a written scalar, a register holds it. A store
/// then skips memory if every thread stores there again, or the slice is a temporary that ends here.
fn route(group: &Group<'_>) -> (Vec<Vec<Route>>, Vec<bool>) {
    let mut registers = FxHashMap::default();
    let mut routes: Vec<Vec<Route>> = Vec::new();
    let is_certain = |member: &FusionMember, access: usize, slice: usize| {
        member.footprint.accesses[access].is_certain
            && member.threads == group.totals.slices[slice].threads
    };
    for member in &group.members {
        let route = |(place, access): (usize, &millstream_ir::fusion::SliceAccess)| {
            let slice = slice_of(group, member, access.param)?;
            let index = access.index.filter(|_| group.totals.slices[slice].access.mode.writes())?;
            let (scalar, next) = ((slice, index.offset), registers.len() as u32);
            match registers.get(&scalar) {
                Some(&held) if access.is_store => Some(Route::Both(held)),
                Some(&held) => Some(Route::Register(held)),
                None => is_certain(member, place, slice)
                    .then(|| Route::Both(*registers.entry(scalar).or_insert(next))),
            }
        };
        let accesses = member.footprint.accesses.iter().enumerate();
        routes.push(accesses.map(route).map(|route| route.unwrap_or(Route::Memory)).collect());
    }

    let last = group.members.last().map_or(0, |member| member.index);
    let ends_here = |slice: usize| {
        let lifetime = group.lifetimes.get(&group.totals.slices[slice].access.memory);
        lifetime.is_some_and(|lifetime| lifetime.last_use <= last)
    };
    let (mut is_stored_later, mut needs_memory) =
        (vec![false; registers.len()], vec![false; group.totals.slices.len()]);
    for (member, routes) in group.members.iter().zip(&mut routes).rev() {
        for (place, (access, route)) in
            member.footprint.accesses.iter().zip(routes).enumerate().rev()
        {
            let Some(slice) = slice_of(group, member, access.param) else { continue };
            if let (Route::Both(register), true) = (*route, access.is_store) {
                if is_stored_later[register as usize] || ends_here(slice) {
                    *route = Route::Register(register);
                }
                is_stored_later[register as usize] |= is_certain(member, place, slice);
            }
            needs_memory[slice] |= !matches!(route, Route::Register(_));
        }
    }
    (routes, needs_memory)
}

/// "scale+add*3+copy".
fn name(members: &[FusionMember]) -> String {
    let mut name = String::new();
    for run in members.chunk_by(|a, b| a.kernel.name == b.kernel.name) {
        let _ = write!(name, "{}{}", if name.is_empty() { "" } else { "+" }, run[0].kernel.name);
        if run.len() > 1 {
            let _ = write!(name, "*{}", run.len());
        }
    }
    name
}
