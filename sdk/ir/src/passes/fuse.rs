//! Makes the kernel that a [`Recipe`] describes.

use std::collections::HashMap;
use std::ptr;

use super::{Pass, Rewriter};
use crate::fusion::{Binding, Ingredient, Recipe, Repeat, Route};
use crate::{
    Access, Axis, Builder, Id, Kernel, Memory, Op, Param, Scalar, Site, SiteId, Space, Stmt, Value,
    Var,
};

/// Copies one ingredient into the fused kernel.
struct Inline<'a> {
    ingredient: &'a Ingredient,
    /// The route of each statement that accesses a slice.
    routes: HashMap<*const Stmt, Route>,
    /// What is added to the id of each of its sites.
    first_site: u32,
    registers: &'a mut HashMap<u32, Var>,
}

pub(crate) fn fuse(recipe: &Recipe) -> Kernel {
    let mut builder = Builder::new(&recipe.name);
    for &param in &recipe.params {
        match param {
            Param::Scalar(ty) => _ = builder.scalar_param(ty),
            Param::Slice { ty, width, mutable } => _ = builder.slice_param(ty, width, mutable),
        }
    }
    let (mut sites, mut first_sites) = (Vec::new(), HashMap::new());
    let checked = recipe.ingredients.iter().filter(|ingredient| ingredient.is_checked);
    for Ingredient { kernel, .. } in checked.chain(&recipe.ingredients) {
        first_sites.entry(ptr::from_ref(&**kernel)).or_insert_with(|| {
            sites.extend_from_slice(&kernel.sites);
            (sites.len() - kernel.sites.len()) as u32
        });
    }

    let mut registers = HashMap::new();
    // Runs ingredients that have the same threads.
    let mut run = |mut builder: Builder, ingredients: &[Ingredient]| {
        let takes_part = match ingredients[0].threads {
            Some(param) => {
                let x = builder.id(Id::Global, Axis::X);
                let threads = builder.op(Op::Param(param), Scalar::U64);
                builder.lt(x, threads)
            }
            None => builder.bool(true),
        };
        builder.begin_if(takes_part);
        for ingredient in ingredients {
            let (kernel, mut accesses) = (&*ingredient.kernel, Vec::new());
            kernel.walk(|stmt| {
                if matches!(stmt.access(), Some(Access { memory: Memory::Param(_), .. })) {
                    accesses.push(ptr::from_ref(stmt));
                }
            });
            let inline = Inline {
                ingredient,
                routes: accesses.into_iter().zip(ingredient.routes.iter().copied()).collect(),
                first_site: first_sites[&ptr::from_ref(kernel)],
                registers: &mut registers,
            };
            builder = Rewriter::new(kernel, builder, inline).run();
        }
        builder.end_if();
        builder
    };
    if let Some(repeat) = recipe.repeat {
        let site = SiteId(sites.len() as u32);
        sites.push(Site::default());
        builder = in_rounds(builder, repeat, site, |builder| {
            recipe.ingredients.chunks(1).fold(builder, |builder, ingredient| {
                let mut builder = run(builder, ingredient);
                builder.barrier(site);
                builder
            })
        });
    } else {
        builder = recipe.ingredients.chunk_by(|a, b| a.threads == b.threads).fold(builder, run);
    }
    builder.finish_with(|kernel| kernel.sites = sites)
}

/// Emits a loop around `round`, which must end with a barrier.
fn in_rounds(
    mut b: Builder,
    repeat: Repeat,
    site: SiteId,
    round: impl FnOnce(Builder) -> Builder,
) -> Builder {
    let [flag_index, limit] =
        [repeat.flag_index, repeat.limit].map(|param| b.op(Op::Param(param), Scalar::U64));
    let (zero, one, done) = (b.u64(0), b.u64(1), b.begin_block());
    b.begin_for(zero, limit, one);
    let mut b = round(b);

    // Only a load from shared memory between barriers is known to give all threads one value.
    let (shared_flag, x) = (b.array(Scalar::U32, 1, Space::Shared), b.id(Id::Global, Axis::X));
    let is_first = b.eq(x, zero);
    b.begin_if(is_first);
    let flag = b.load(Memory::Param(repeat.flag_slice), flag_index, site);
    b.store(shared_flag, zero, flag, site);
    b.end_if();
    b.barrier(site);
    let (flag, clear) = (b.load(shared_flag, zero, site), b.u32(0));
    b.barrier(site);

    let is_clear = b.eq(flag, clear);
    b.begin_if(is_clear);
    b.jump(done);
    b.end_if();
    b.end_loop();
    b.end_block();
    b
}

impl Pass for Inline<'_> {
    fn stmt(rewriter: &mut Rewriter<'_, Self>, stmt: &Stmt) {
        match (stmt, stmt.access()) {
            (Stmt::Check { condition, site, values }, _) if rewriter.pass.ingredient.is_checked => {
                let values: Vec<Value> = values.iter().map(|&it| rewriter.value(it)).collect();
                let condition = rewriter.value(*condition);
                rewriter.builder.check(condition, *site, &values);
            }
            (Stmt::Check { .. }, _) => {}
            (_, Some(access)) => route(rewriter, stmt, access),
            _ => rewriter.copy_stmt(stmt),
        }
    }

    fn op(rewriter: &mut Rewriter<'_, Self>, op: Op, ty: Scalar) -> Value {
        let binding = |index: u32| rewriter.pass.ingredient.bindings[index as usize];
        let op = match op {
            Op::Param(index) | Op::Len(index) => match (op, binding(index)) {
                (Op::Len(_), Binding::Param(slice)) => Op::Len(slice),
                (_, Binding::Param(scalar) | Binding::Length(scalar)) => Op::Param(scalar),
            },
            _ => return rewriter.copy_op(op, ty),
        };
        rewriter.builder.op(op, ty)
    }
}

/// Emits an access along its route.
fn route(rewriter: &mut Rewriter<'_, Inline<'_>>, stmt: &Stmt, access: Access) {
    let pass = &rewriter.pass;
    let route = pass.routes.get(&ptr::from_ref(stmt)).copied().unwrap_or(Route::Memory);
    let site = SiteId(access.site.0 + pass.first_site);
    let memory = match access.memory {
        _ if matches!(route, Route::Register(_)) => None,
        Memory::Param(index) => match pass.ingredient.bindings[index as usize] {
            Binding::Param(slice) => Some(Memory::Param(slice)),
            Binding::Length(_) => unreachable!("a slice with no memory is only in registers"),
        },
        table => Some(rewriter.memory(table)),
    };
    let register = match route {
        Route::Memory => None,
        Route::Register(number) | Route::Both(number) => {
            let declare = || rewriter.builder.declare(rewriter.old.memory_ty(access.memory));
            Some(*rewriter.pass.registers.entry(number).or_insert_with(declare))
        }
    };

    let index = rewriter.value(access.index);
    let value = match *stmt {
        Stmt::Store(_, stored) => {
            let value = rewriter.value(stored);
            memory.inspect(|&memory| rewriter.builder.store(memory, index, value, site));
            value
        }
        Stmt::Let(loaded, Op::Load(_)) => {
            let value = match (memory, register) {
                (Some(memory), _) => rewriter.builder.load(memory, index, site),
                (None, register) => rewriter.builder.get(register.expect("a route goes somewhere")),
            };
            rewriter.rename(loaded, value);
            value
        }
        Stmt::Let(old, atomic) => {
            let mut op = rewriter.translate(atomic);
            if let Op::Atomic(_, at, _) | Op::CompareExchange(at, ..) = &mut op {
                (at.memory, at.site) = (memory.expect("an atomic goes to memory"), site);
            }
            let value = rewriter.builder.op(op, rewriter.old.ty(old));
            rewriter.rename(old, value);
            value
        }
        _ => unreachable!("no other statement has an access"),
    };
    register.inspect(|&register| rewriter.builder.set(register, value));
}
