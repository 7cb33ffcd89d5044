//! `#[device_fn]`: keeps an item as it is, and gives each function in it a twin.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{
    Attribute, Block, Error, ImplItem, ImplItemFn, Item, ItemFn, ItemImpl, ItemTrait, Signature,
    TraitItem, Visibility, parse_quote,
};

use crate::body::{self, Container};
use crate::{equality, hiding, kernel_lints, no_lints, registry, support, twin};

/// The standard traits that kernels reach through syntax, and the one method of each.
const OPERATORS: [(&str, &str); 24] = [
    ("Add", "add"),
    ("Sub", "sub"),
    ("Mul", "mul"),
    ("Div", "div"),
    ("Rem", "rem"),
    ("BitAnd", "bitand"),
    ("BitOr", "bitor"),
    ("BitXor", "bitxor"),
    ("Shl", "shl"),
    ("Shr", "shr"),
    ("AddAssign", "add_assign"),
    ("SubAssign", "sub_assign"),
    ("MulAssign", "mul_assign"),
    ("DivAssign", "div_assign"),
    ("RemAssign", "rem_assign"),
    ("BitAndAssign", "bitand_assign"),
    ("BitOrAssign", "bitor_assign"),
    ("BitXorAssign", "bitxor_assign"),
    ("ShlAssign", "shl_assign"),
    ("ShrAssign", "shr_assign"),
    ("Neg", "neg"),
    ("Not", "not"),
    ("PartialEq", "eq"),
    ("From", "from"),
];

/// The standard traits whose syntax doesn't reach an `impl` of the user's.
const UNREACHED: [&str; 8] =
    ["Index", "IndexMut", "Deref", "DerefMut", "Iterator", "PartialOrd", "Ord", "Drop"];

pub(crate) fn expand(item: Item) -> TokenStream {
    match item {
        Item::Fn(function) => expand_fn(function),
        Item::Impl(block) => expand_impl(block),
        Item::Trait(definition) => expand_trait(definition),
        other => {
            if let Ok(definition) = syn::parse2(other.to_token_stream())
                && let Some(block) = equality::derived(&definition)
            {
                let twin = operator_twin(&block, "eq");
                return quote!(#other #twin);
            }
            let message = "`#[device_fn]` belongs on a function, an `impl` block or a trait, \
                           or above a `#[derive(PartialEq)]`";
            let error = Error::new(proc_macro2::Span::call_site(), message).into_compile_error();
            quote!(#error #other)
        }
    }
}

fn expand_fn(mut function: ItemFn) -> TokenStream {
    let ItemFn { vis, sig, block, .. } = &function;
    // A macro isn't told where its item is, so a function that is in an `impl` must show it.
    let associated =
        sig.receiver().is_some() || sig.ident == "new" || mentions_self(quote!(#sig #block));
    let twin = if associated {
        method(&[], vis, sig, Some(block), Container::Inherent)
    } else {
        twin::free(vis, sig, &callee(sig, block, Container::Module))
    };
    function.attrs.insert(0, kernel_lints());
    quote!(#function #twin)
}

fn expand_impl(mut block: ItemImpl) -> TokenStream {
    block.attrs.insert(0, kernel_lints());
    for item in &mut block.items {
        if let ImplItem::Fn(function) = item {
            function.attrs.retain(|attr| !is_device_fn(attr));
        }
    }
    let implemented = block.trait_.as_ref().and_then(|(_, path, _)| path.segments.last());
    if let Some(segment) = implemented {
        if segment.ident == "Default" {
            // A default is worked out on the host, as a constant is.
            return block.into_token_stream();
        }
        if UNREACHED.iter().any(|name| segment.ident == name) {
            let message = format!(
                "device code can't use your own `{}`: put a method in a `#[device_fn] impl`, \
                 and call that",
                segment.ident
            );
            let error = Error::new_spanned(&segment.ident, message).into_compile_error();
            return quote!(#error #block);
        }
        if let Some((_, name)) = OPERATORS.iter().find(|(name, _)| segment.ident == name) {
            let twin = operator_twin(&block, name);
            return quote!(#block #twin);
        }
    }
    let owner = if implemented.is_some() { Container::Trait } else { Container::Inherent };
    let mut twins: Vec<_> = functions(&block)
        .map(|f| {
            let marked = implemented.and_then(|_| hiding::marked_twin(&block, f));
            marked.unwrap_or_else(|| method(&f.attrs, &f.vis, &f.sig, Some(&f.block), owner))
        })
        .collect();
    twins.extend((owner == Container::Trait).then(|| witness(&quote!({}))));
    block.items.extend(twins.into_iter().map(ImplItem::Verbatim));
    block.into_token_stream()
}

fn functions(block: &ItemImpl) -> impl Iterator<Item = &ImplItemFn> {
    block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(function) => Some(function),
        _ => None,
    })
}

/// The twin of an `impl` of one of the [`OPERATORS`], whose method is `name`.
fn operator_twin(block: &ItemImpl, name: &str) -> TokenStream {
    let (support, no_lints, ty) = (support(), no_lints(), &block.self_ty);
    let segment = block.trait_.as_ref().and_then(|(_, path, _)| path.segments.last());
    let (generics, _, bounds) = block.generics.split_for_impl();
    let registration = segment.map(|segment| registry::register(block, segment, name));
    let twins = functions(block).map(|ImplItemFn { sig, block, .. }| {
        if sig.ident != name {
            let message = format!("device code uses only `{name}`: remove this method");
            return Error::new_spanned(&sig.ident, message).into_compile_error();
        }
        let callee = callee(sig, block, Container::Trait);
        quote! {
            #no_lints
            impl #generics #support::operators::#segment for #ty #bounds {
                fn device_fn_callee() -> #support::Callee { #callee }
            }
            #registration
        }
    });
    twins.collect()
}

/// A function that only a `#[device_fn] impl` supplies. Without it, another `impl` could override a
/// provided method and leave kernels with the provided one's twin.
fn witness(rest: &TokenStream) -> TokenStream {
    quote!(#[doc(hidden)] #[allow(dead_code)] fn put_device_fn_on_the_whole_impl() #rest)
}

fn expand_trait(mut definition: ItemTrait) -> TokenStream {
    definition.attrs.insert(0, kernel_lints());
    let mut twins = vec![witness(&quote!(where Self: Sized;))];
    for item in &mut definition.items {
        if let TraitItem::Fn(function) = item {
            function.attrs.retain(|attr| !is_device_fn(attr));
            // With this bound, the twin doesn't stop the host from using `dyn Trait`.
            let mut sig = function.sig.clone();
            sig.generics.make_where_clause().predicates.push(parse_quote!(Self: Sized));
            let body = function.default.as_ref();
            twins.push(method(
                &function.attrs,
                &Visibility::Inherited,
                &sig,
                body,
                Container::Trait,
            ));
        }
    }
    definition.items.extend(twins.into_iter().map(TraitItem::Verbatim));
    definition.into_token_stream()
}

/// The twin of a function in an `impl` block or trait.
fn method(
    attrs: &[Attribute],
    vis: &Visibility,
    sig: &Signature,
    block: Option<&Block>,
    owner: Container,
) -> TokenStream {
    let no_lints = no_lints();
    let conditions = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    let body = block.map_or_else(|| quote!(;), |block| twin::body(sig, &callee(sig, block, owner)));
    let twin = twin::signature(sig, twin::name(&sig.ident));
    quote!(#(#conditions)* #[doc(hidden)] #no_lints #vis #twin #body)
}

pub(crate) fn callee(sig: &Signature, block: &Block, owner: Container) -> TokenStream {
    let (support, instance) = (support(), body::describe(sig, block, owner));
    quote!(#support::Callee::Function(#instance))
}

fn is_device_fn(attr: &Attribute) -> bool {
    attr.path().segments.last().is_some_and(|segment| segment.ident == "device_fn")
}

/// Whether `Self` appears, other than after an `impl` or `trait` that would give it a meaning.
pub(crate) fn mentions_self(tokens: TokenStream) -> bool {
    let is = |token: &TokenTree, word| matches!(token, TokenTree::Ident(ident) if ident == word);
    let mut before_items = tokens.into_iter().take_while(|t| !is(t, "impl") && !is(t, "trait"));
    before_items.any(|token| match &token {
        TokenTree::Group(group) => mentions_self(group.stream()),
        _ => is(&token, "Self"),
    })
}
