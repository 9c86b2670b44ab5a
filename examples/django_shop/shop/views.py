from django.core.exceptions import BadRequest
from django.db import transaction
from django.http import Http404, JsonResponse
from django.tasks.exceptions import TaskResultDoesNotExist, TaskResultMismatch
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import invoice, send_receipt

IN_STOCK = {"tea", "coffee"}


@csrf_exempt
@require_POST
@transaction.atomic
def place_order(request):
    order = Order.objects.create(email=request.POST["email"], item=request.POST["item"])
    receipt = send_receipt.enqueue(order.id)
    invoice.enqueue(order.id)
    if order.item not in IN_STOCK:
        raise BadRequest("out of stock")  # rolls back the order and its two jobs
    return JsonResponse({"order": order.id, "receipt": receipt.id})


@csrf_exempt
@require_POST
async def resend_receipt(request, order_id):
    receipt = await send_receipt.aenqueue(order_id)
    return JsonResponse({"receipt": receipt.id})


async def receipt_status(request, result_id):
    try:
        result = await send_receipt.aget_result(result_id)
    except (TaskResultDoesNotExist, TaskResultMismatch):
        raise Http404 from None
    return JsonResponse({"status": result.status})
