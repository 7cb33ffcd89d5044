//! `#[standard(Trait)]`: writes methods of a standard type as device code.
//!
//! The `impl` block becomes a trait that has only the methods' twins. Their bodies are never compiled
//! for the host, so they needn't satisfy the borrow checker.

use proc_macro2::{Ident, TokenStream};
use quote::quote;
use syn::{ImplItem, ItemImpl};

use crate::body::Container;
use crate::{device_fn, no_lints, twin};

pub(crate) fn expand(name: &Ident, block: &ItemImpl) -> TokenStream {
    let (no_lints, ty) = (no_lints(), &block.self_ty);
    let (generics, arguments, bounds) = block.generics.split_for_impl();
    let functions = block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(function) => Some(function),
        _ => None,
    });
    let (signatures, bodies): (Vec<_>, Vec<_>) = functions
        .map(|function| {
            let (sig, block) = (&function.sig, &function.block);
            let body = twin::body(sig, &device_fn::callee(sig, block, Container::Standard));
            (twin::signature(sig, twin::name(&sig.ident)), body)
        })
        .unzip();
    quote! {
        #no_lints
        pub trait #name #generics #bounds { #(#signatures;)* }

        #no_lints
        impl #generics #name #arguments for #ty #bounds { #(#signatures #bodies)* }
    }
}
