//! The hidden function that a probe calls in place of a real one.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{FnArg, ReturnType, Signature, Type, Visibility, parse_quote};

use crate::{no_lints, support};

/// The name of a method's twin.
pub(crate) fn name(method: &Ident) -> Ident {
    format_ident!("__ms_{}", method, span = method.span())
}

/// The type that a function returns.
pub(crate) fn output(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    }
}

/// The same signature with a type parameter in place of each `impl Trait` argument, so that a probe
/// can declare a variable of that type.
pub(crate) fn name_impl_traits(signature: &Signature) -> Signature {
    struct Namer(Vec<syn::GenericParam>);
    impl VisitMut for Namer {
        fn visit_type_mut(&mut self, ty: &mut Type) {
            visit_mut::visit_type_mut(self, ty);
            if let Type::ImplTrait(syn::TypeImplTrait { bounds, .. }) = ty {
                let name = format_ident!("__Impl{}", self.0.len());
                self.0.push(parse_quote!(#name: #bounds));
                *ty = parse_quote!(#name);
            }
        }
    }
    let (mut signature, mut namer) = (signature.clone(), Namer(Vec::new()));
    signature.inputs.iter_mut().for_each(|input| namer.visit_fn_arg_mut(input));
    signature.generics.params.extend(namer.0);
    signature
}

/// The signature of a twin with this name.
pub(crate) fn signature(original: &Signature, name: Ident) -> Signature {
    let (support, output) = (support(), output(original));
    let mut twin = original.clone();
    twin.ident = name;
    twin.constness = None;
    twin.output = parse_quote!(-> #support::Called<#output, impl #support::Describe>);
    for input in &mut twin.inputs {
        match input {
            FnArg::Typed(typed) => {
                typed.attrs.clear();
                *typed.pat = parse_quote!(_);
            }
            FnArg::Receiver(receiver) if receiver.reference.is_none() => receiver.mutability = None,
            FnArg::Receiver(_) => {}
        }
    }
    twin
}

/// The body of a twin, given an expression for its `Callee`.
pub(crate) fn body(callee: &TokenStream) -> TokenStream {
    let support = support();
    quote!({ #support::Called::new(|| #callee) })
}

/// Gives a free function's enum a constant that needs those of the free functions it calls, so that
/// rustc refuses functions that call each other. Its error can say no more than the constant's name.
pub(crate) fn forbid_cycles(name: &Ident, callees: &[TokenStream]) -> TokenStream {
    let constant = acyclic(name.span());
    quote_spanned! {name.span()=>
        impl #name {
            #[doc(hidden)]
            pub const #constant: () = { #(#callees;)* };
        }
        const _: () = #name::#constant;
    }
}

/// The name of the constant that [`forbid_cycles`] gives.
pub(crate) fn acyclic(span: Span) -> Ident {
    Ident::new("DEVICE_CODE_CANT_BE_RECURSIVE_SO_USE_A_LOOP", span)
}

/// The twin of a free function, with the enum that holds it.
pub(crate) fn free(vis: &Visibility, original: &Signature, callee: &TokenStream) -> TokenStream {
    let (name, no_lints) = (&original.ident, no_lints());
    let (twin, body) = (signature(original, format_ident!("__ms_call")), body(callee));
    quote! {
        #[doc(hidden)]
        #no_lints
        #vis enum #name {}

        #no_lints
        impl #name {
            #[doc(hidden)]
            #vis #twin #body
        }
    }
}
