//! `#[kernel]`: turns a function into one that builds a `Call`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{
    Error, FnArg, Generics, ItemFn, Lifetime, Pat, PatType, PathArguments, PredicateType,
    ReturnType, Token, Type, TypeParamBound, WherePredicate, parse_quote,
};

use crate::body::{self, Container};
use crate::parameter::{Passed, as_view, holds_slices, passed, ungroup};
use crate::{kernel_lints, no_lints, support, twin};

/// What one parameter adds to each part of the expansion.
struct Parameter {
    declaration: TokenStream,
    /// A statement that gives slots the types that have no name.
    slots: TokenStream,
    description: TokenStream,
    push: TokenStream,
}

pub(crate) fn expand(mut function: ItemFn) -> TokenStream {
    let (support, no_lints, kernel_lints) = (support(), no_lints(), kernel_lints());
    let call = Ident::new("call", Span::mixed_site());
    let lifetime = Lifetime::new("'call", Span::call_site());

    let mut parameters = Vec::new();
    for (index, input) in function.sig.inputs.iter_mut().enumerate() {
        let parameter = match input {
            FnArg::Typed(typed) => {
                parameter(typed, index, &function.sig.generics, &call, &lifetime)
            }
            FnArg::Receiver(receiver) => Err(Error::new_spanned(
                receiver,
                "a kernel can't take `self`: make it a free function that takes the value",
            )),
        };
        match parameter {
            Ok(parameter) => parameters.push(parameter),
            Err(error) => return error.into_compile_error(),
        }
    }
    if let ReturnType::Type(_, ty) = &function.sig.output
        && !matches!(&**ty, Type::Tuple(tuple) if tuple.elems.is_empty())
    {
        let message = "a kernel returns nothing: write its results to a `&mut [T]` parameter";
        return Error::new_spanned(ty, message).into_compile_error();
    }

    let ItemFn { attrs, vis, sig, block } = &function;
    let instance = body::describe(sig, block, Container::Kernel);
    let (name, inputs) = (&sig.ident, &sig.inputs);
    let text = name.unraw().to_string();

    let mut generics = sig.generics.clone();
    generics.params.insert(0, parse_quote!(#lifetime));
    for param in sig.generics.type_params().map(|param| &param.ident) {
        let bound = quote!(#param: 'static);
        generics.make_where_clause().predicates.push(parse_quote!(#bound));
    }
    let (generics, _, bounds) = generics.split_for_impl();

    let declarations = parameters.iter().map(|parameter| &parameter.declaration);
    let descriptions = parameters.iter().map(|parameter| &parameter.description);
    let pushes = parameters.iter().map(|parameter| &parameter.push);
    let slots = parameters.iter().map(|parameter| &parameter.slots);
    // A closure's parameter can't be an `impl Trait`, so the body declares those itself.
    let (mut spelled, mut unspelled) = (Vec::new(), Vec::new());
    for (index, input) in inputs.iter().enumerate() {
        match input {
            FnArg::Typed(PatType { pat, ty, .. }) if twin::has_impl_trait(ty) => {
                let slot = twin::type_slot(index);
                unspelled.push(quote!(let #pat = #slot.any();));
            }
            _ => spelled.push(input),
        }
    }
    let written = match unspelled.is_empty() {
        true => quote!(#block),
        false => quote!({ #(#unspelled)* #[allow(unused_braces)] #block }),
    };
    quote! {
        #(#attrs)*
        #[allow(clippy::too_many_arguments, clippy::multiple_bound_locations)]
        #vis fn #name #generics(#(#declarations),*) -> ::millstream::Call<#lifetime> #bounds {
            #(#slots)*
            #kernel_lints
            let _ = |#(#spelled),*| -> () #written;

            #no_lints
            let #call = {
                enum __Name {}
                impl #support::Named for __Name {
                    const NAME: &'static str = #text;
                }
                let #call = move || (#instance, #support::Vec::from([#(#descriptions),*]));
                let #call = unsafe { #support::call::<__Name, _>(#call) };
                #(#pushes)*
                #call
            };
            #call
        }
    }
}

/// Reads a parameter, and takes its `#[out]` off.
fn parameter(
    typed: &mut PatType,
    index: usize,
    generics: &Generics,
    call: &Ident,
    lifetime: &Lifetime,
) -> syn::Result<Parameter> {
    let support = support();
    let out = typed.attrs.iter().position(|attr| attr.path().is_ident("out"));
    let out = out.map(|position| typed.attrs.remove(position));
    // The name is for documentation. Its hygiene hides it from the body, and from lints on names.
    let name = match &*typed.pat {
        Pat::Ident(binding) => {
            let mut name = binding.ident.clone();
            name.set_span(Span::mixed_site());
            if name == *call { Ident::new("call_", name.span()) } else { name }
        }
        _ => Ident::new(&format!("argument_{index}"), Span::mixed_site()),
    };
    let (ty, allow) = (&typed.ty, quote!(#[allow(non_snake_case)]));
    let can_be_written = match ungroup(ty) {
        Type::Reference(reference) => reference.mutability.is_some(),
        _ => holds_slices(ty) || as_view(ty).is_some(),
    };
    if let Some(out) = out.as_ref().filter(|_| !can_be_written) {
        return Err(Error::new_spanned(out, "`#[out]` belongs on a `&mut [T]` parameter"));
    }
    if is_closure(ty, generics) {
        let (slot, captures) = (twin::type_slot(index), format_ident!("__captures{index}"));
        let bounded = if twin::has_impl_trait(ty) { quote!(#ty + 'static) } else { quote!(#ty) };
        return Ok(Parameter {
            declaration: quote! {
                #allow #name: ::millstream::DeviceClosure<#bounded, impl ::millstream::lang::Captures>
            },
            slots: quote!(#[allow(unused)] let (#slot, #captures) = #support::closure_types(&#name);),
            description: quote!(#support::closure_parameter(#captures)),
            push: quote!(let #call = #support::push_closure(#call, &#name);),
        });
    }
    if twin::has_impl_trait(ty) {
        let message = "a kernel takes `impl Trait` only for a closure: use a type parameter";
        return Err(Error::new_spanned(ty, message));
    }
    if let Some(view) = as_view(ty) {
        let out = out.is_some();
        return Ok(Parameter {
            declaration: quote!(#allow #name: impl #support::Argument<#lifetime, fn(#view)>),
            slots: TokenStream::new(),
            description: quote!({
                use #support::ValueLayout as _;
                #support::Slot::<#view>::NEW.layout()
            }),
            push: quote!(let #call = #support::push_view(#call, #name, #out);),
        });
    }
    if !holds_slices(ty) {
        return Ok(Parameter {
            declaration: quote!(#allow #name: #ty),
            slots: TokenStream::new(),
            description: quote!(#support::value_parameter::<#ty>()),
            push: quote_spanned!(ty.span()=> let #call = #support::push::<#ty>(#call, &#name);),
        });
    }
    let (Passed { argument, parameter }, out) = (passed(ty, lifetime)?, out.is_some());
    let unborrowed = passed(ty, &parse_quote!('static))?.parameter;
    Ok(Parameter {
        declaration: quote!(#allow #name: #argument),
        slots: TokenStream::new(),
        description: quote!(<#unborrowed as #support::Parameter>::layout()),
        push: quote! {
            let #call = <#parameter as #support::Parameter>::push(#call, #support::Some(#name), #out);
        },
    })
}

/// Whether a parameter's type is an `impl Fn`, or a type parameter with such a bound.
fn is_closure(ty: &Type, generics: &Generics) -> bool {
    let callable = |bounds: &Punctuated<TypeParamBound, Token![+]>| {
        bounds.iter().any(|bound| {
            let TypeParamBound::Trait(bound) = bound else { return false };
            let arguments = bound.path.segments.last().map(|last| &last.arguments);
            matches!(arguments, Some(PathArguments::Parenthesized(_)))
        })
    };
    let name = match ungroup(ty) {
        Type::ImplTrait(opaque) => return callable(&opaque.bounds),
        Type::Path(path) if let Some(name) = path.path.get_ident() => name,
        _ => return false,
    };
    let mut predicates = generics.where_clause.iter().flat_map(|clause| &clause.predicates);
    generics.type_params().any(|param| param.ident == *name && callable(&param.bounds))
        || predicates.any(|predicate| {
            matches!(predicate, WherePredicate::Type(PredicateType { bounded_ty, bounds, .. })
                if matches!(bounded_ty, Type::Path(path) if path.path.is_ident(name))
                    && callable(bounds))
        })
}
