//! Finds an inherent method that hides a `#[device_fn]` trait's.
//!
//! A probe calls a twin under a name of its own, which such a method doesn't hide. So the `impl` of the
//! trait marks its twin's type, which only a caller that knows the receiver's type can see. Those are
//! the callers for which Rust prefers the inherent method.

use proc_macro2::TokenStream;
use quote::quote;
use syn::visit_mut::VisitMut;
use syn::{FnArg, ImplItemFn, ItemImpl, parse_quote};

use crate::body::Container;
use crate::registry::Unborrow;
use crate::{device_fn, no_lints, support, twin};

/// The twin of a method in a trait's `impl`, if it can be tested for an inherent one of its name.
pub(crate) fn marked_twin(block: &ItemImpl, function: &ImplItemFn) -> Option<TokenStream> {
    let ImplItemFn { attrs, sig, block: body, .. } = function;
    let is_generic =
        |generics: &syn::Generics| generics.lifetimes().count() < generics.params.len();
    let is_opaque =
        |input: &FnArg| matches!(input, FnArg::Typed(typed) if twin::has_impl_trait(&typed.ty));
    // Naming a generic function takes its arguments, and no module can name an `impl`'s.
    if sig.receiver().is_none()
        || is_generic(&block.generics)
        || is_generic(&sig.generics)
        || sig.inputs.iter().any(is_opaque)
    {
        return None;
    }
    let (support, no_lints, name, output) = (support(), no_lints(), &sig.ident, twin::output(sig));
    let (mut ty, mut signature) = (block.self_ty.clone(), twin::signature(sig, twin::name(name)));
    Unborrow::default().visit_type_mut(&mut ty);
    signature.output = parse_quote! {
        -> #support::Called<#output, #support::OfTrait<impl #support::Describe, impl Fn() -> bool + Copy>>
    };
    let conditions = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    let called = twin::body(sig, &device_fn::callee(sig, body, Container::Trait));
    Some(quote! {
        #(#conditions)*
        #[doc(hidden)]
        #no_lints
        #[allow(refining_impl_trait)]
        #signature {
            // No other trait is in scope in here, so the name is an inherent method's or the constant's.
            #[no_implicit_prelude]
            mod __lookup {
                pub(super) trait Holder { type Type: ?::core::marker::Sized; }
                pub(super) enum Key {}
                trait Fallback { const #name: () = (); }
                impl<T: ?::core::marker::Sized> Fallback for T {}

                // Outside an `impl` of its own, this would still see the trait being implemented.
                impl Key {
                    pub(super) fn is_inherent() -> bool {
                        ::core::any::type_name_of_val(&<<Key as Holder>::Type>::#name) != "()"
                    }
                }
            }
            impl __lookup::Holder for __lookup::Key { type Type = #ty; }
            #support::Called::of_trait(#called, __lookup::Key::is_inherent)
        }
    })
}
